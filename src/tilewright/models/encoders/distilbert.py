"""DistilBERT (Sanh et al. 2019): BERT with no token types, and a ReLU in its head."""

from tilewright.models.encoders.bert import Bert, Names


class DistilBert(Bert):
    names = Names(
        width="dim",
        inner_width="hidden_dim",
        depth="n_layers",
        heads="n_heads",
        activation="activation",
        eps=None,
        body="distilbert",
        layers="transformer.layer",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        mix="attention.out_lin",
        attention_norm="sa_layer_norm",
        expand="ffn.lin1",
        contract="ffn.lin2",
        output_norm="output_layer_norm",
        token_types=None,
        summary="pre_classifier",
    )
    summary_activation = "relu"
