"""ELECTRA (Clark et al. 2020): BERT, with a GELU in its head. Its small models widen their embeddings by a product."""

from tilewright.models.encoders.bert import Bert, Names


class Electra(Bert):
    names = Names(
        embedding_width="embedding_size",
        body="electra",
        summary="classifier.dense",
        classifier="classifier.out_proj",
    )
    summary_activation = "gelu"
