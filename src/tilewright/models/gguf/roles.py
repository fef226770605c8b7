"""`Roles`: which of a GGUF file's tokens are special, which end an answer and which are unused.

Many files get these wrong, so llama.cpp also knows tokens by their text. The lists here are its own.
"""

from collections.abc import Mapping, Sequence

from gguf import TokenType

from tilewright.models.config import Config
from tilewright.models.tokenizer.specs import SPACE, Spec, Token, added_token

_BAR = "\N{FULLWIDTH VERTICAL LINE}"
_ENDS = (
    *("<|eot_id|>", "<|eot|>", "<|eom_id|>", "<|im_end|>", "<|ifm|im_end|>", "<|end|>", "<end_of_turn>", "<turn|>"),
    *("<|endoftext|>", "<|end_of_text|>", f"<{_BAR}end{SPACE}of{SPACE}sentence{_BAR}>", "<end_of_utterance>"),
    *("</s>", "<eos>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]", "[e~["),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>"),
)
# For filling in code, if the file names no token for the role.
_FILLING = {
    "fim_pre": (
        *("<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", f"<{_BAR}fim{SPACE}begin{_BAR}>", "<PRE>", f"{SPACE}<PRE>"),
        *("<|code_prefix|>", "<|prefix|>", "<|plamo:fim_prefix|>"),
    ),
    "fim_suf": (
        *("<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", f"<{_BAR}fim{SPACE}hole{_BAR}>", "<SUF>", f"{SPACE}<SUF>"),
        *("<|code_suffix|>", "<|suffix|>", "<|plamo:fim_suffix|>"),
    ),
    "fim_mid": (
        *("<|fim_middle|>", "<fim-middle>", "<fim_middle>", f"<{_BAR}fim{SPACE}end{_BAR}>", "<MID>", f"{SPACE}<MID>"),
        *("<|code_middle|>", "<|middle|>", "<|plamo:fim_middle|>"),
    ),
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>", "<|plamo:file_separator|>"),
}
_OLDER_NAMES = {"fim_pre": "prefix", "fim_suf": "suffix", "fim_mid": "middle"}
_ENDING_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_SHOWN = ("<|channel|>", "<|message|>", "<|start|>", "<|constrain|>")  # they have text, whatever the file says
_DEFAULT_IDS = {"llama": {"unknown": 0, "bos": 1, "eos": 2}, "gpt2": {"bos": 11, "eos": 11}}
_SPECIAL_TYPES = (TokenType.CONTROL, TokenType.UNKNOWN)
_USED_TYPES = (*_SPECIAL_TYPES, TokenType.USER_DEFINED, TokenType.NORMAL, TokenType.BYTE)


class Roles:
    def __init__(self, settings: Config, ids: Mapping[str, int], types: Sequence[int]) -> None:
        self._settings = settings
        self._ids = ids
        self._tokens = list(ids)
        self._types = list(types)
        ending = {token[1] for role in _ENDING_ROLES if (token := self.token(role))}
        for role, texts in _FILLING.items():
            is_named = self.token(role) or self.token(_OLDER_NAMES.get(role, role))
            if not is_named and (
                found := self._retyped([text for text in texts if text in ids][:1], TokenType.CONTROL)
            ):
                ending |= found if role in _ENDING_ROLES else set()
        ending |= self._retyped(_ENDS, TokenType.CONTROL)
        self._retyped(_SHOWN, TokenType.USER_DEFINED)

        if self._has("<|call|>", "<|calls|>") and self._has("<|return|>", "<|flush|>"):  # then it ends only a message
            ending -= self._retyped(["<|end|>"], TokenType.USER_DEFINED)
        if self._has("<|tool_response>", "<|plamo:eos|>", '<rfl:parameter name="'):  # then it is HTML's
            ending -= self._retyped(["</s>"], TokenType.NORMAL)
        self.end_ids = ending
        self.special_ids = {index for index, kind in enumerate(self._types) if kind in _SPECIAL_TYPES}

    def token(self, role: str) -> Token | None:
        """The one that has a role such as "bos"."""
        key = f"tokenizer.ggml.{role}_token_id"
        default = _DEFAULT_IDS[self._settings.get("tokenizer.ggml.model", str)].get(role)
        index: int | None = self._settings.get(key, int, default)
        if index is not None and 0 <= index < len(self._tokens):
            return self._tokens[index], index
        if key in self._settings:
            raise self._settings.error(f"{key} is {index}, and there are {len(self._tokens)} tokens")
        return None

    def used_tokens(self) -> dict[str, int]:
        """The others only fill the vocabulary up, and have no text."""
        return {token: index for token, index in self._ids.items() if self._types[index] in _USED_TYPES}

    def added_tokens(self) -> list[Spec]:
        name = self._settings.get("general.name", str, "").lower()
        is_phi = "phi-3" in name or "phi3" in name  # whose tokens take in the spaces after them
        return [
            added_token(
                token,
                index,
                special=index in self.special_ids,
                normalized=False,
                rstrip=is_phi and token not in ("<unk>", "<s>", "<|endoftext|>"),
            )
            for token, index in self._ids.items()
            if index in self.special_ids or self._types[index] == TokenType.USER_DEFINED
        ]

    def _has(self, *texts: str) -> bool:
        return any(text in self._ids for text in texts)

    def _retyped(self, texts: Sequence[str], kind: TokenType) -> set[int]:
        """Gives the ids of those that the vocabulary has."""
        found = {self._ids[text] for text in texts if text in self._ids}
        for index in found:
            self._types[index] = kind
        return found
