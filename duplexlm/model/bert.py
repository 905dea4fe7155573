"""A BERT encoder such as MiniLM, which starts seconds sooner than that of `transformers`.

Its modules have the same names as there, and it answers the same calls. It has no dropout.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from duplexlm.model.pretrained import opening, read_tokenizer

MOST_TOKENS, _BATCH = 64, 64
_PIECES = "sentencepiece.bpe.model"


class Bert(nn.Module):
    embeddings: Any
    encoder: Any

    def __init__(self, config: dict[str, Any], weights: dict[str, Tensor]) -> None:
        """Its parameters are `weights` themselves, so rows that are never read take no memory."""
        super().__init__()
        if (config["model_type"], config["hidden_act"]) != ("bert", "gelu"):
            raise ValueError(f"it is a {config['model_type']}, and not a BERT")
        self.config = SimpleNamespace(**config)
        for key in (key for key in weights if key.endswith(".weight") and "pooler" not in key):
            name, parent = key.removesuffix(".weight"), self
            *path, last = name.split(".")
            for step in path:
                if not hasattr(parent, step):
                    parent.add_module(step, nn.Module())
                parent = getattr(parent, step)
            parent.add_module(last, self._layer(last, weights[key], weights.get(f"{name}.bias")))

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings.word_embeddings

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        depth: int | None = None,
    ) -> SimpleNamespace:
        """With `depth`, it stops after that many layers."""
        tables, heads = self.embeddings, self.config.num_attention_heads
        x = tables.word_embeddings(input_ids) if inputs_embeds is None else inputs_embeds
        x = x + tables.token_type_embeddings.weight[0]
        x = tables.LayerNorm(x + tables.position_embeddings.weight[: x.shape[1]])
        visible = None if attention_mask is None else attention_mask[:, None, None].bool()
        for n in range(self.config.num_hidden_layers)[:depth]:
            layer = getattr(self.encoder.layer, str(n))
            own, mixing = layer.attention.self, layer.attention.output
            qkv = (f(x).unflatten(-1, (heads, -1)) for f in (own.query, own.key, own.value))
            q, k, v = (each.transpose(1, 2) for each in qkv)
            attended = F.scaled_dot_product_attention(q, k, v, visible).transpose(1, 2).flatten(2)
            x = mixing.LayerNorm(x + mixing.dense(attended))
            x = layer.output.LayerNorm(x + layer.output.dense(F.gelu(layer.intermediate.dense(x))))
        return SimpleNamespace(last_hidden_state=x)

    def _layer(self, name: str, weight: Tensor, bias: Tensor | None) -> nn.Module:
        if bias is None:
            return nn.Embedding.from_pretrained(weight.float(), freeze=False)
        if name == "LayerNorm":
            layer: nn.Module = nn.LayerNorm(len(weight), self.config.layer_norm_eps)
        else:
            layer = nn.Linear(weight.shape[1], len(weight), device="meta")
        layer.load_state_dict({"weight": weight.float(), "bias": bias.float()}, assign=True)
        return layer


class BertTokenizer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self.mask_token_id = tokenizer, tokenizer.token_to_id("[MASK]")
        tokenizer.no_padding()
        self.separator = tokenizer.encode("").tokens[-1]
        tokenizer.enable_padding()  # With any token, since the padding is masked.

    def __call__(
        self, texts: list[str], max_length: int = 512, keeps_end: bool = False, **_: object
    ) -> SimpleNamespace:
        """Always padded, truncated, with offsets, and as tensors."""
        self._tokenizer.enable_truncation(max_length, direction="left" if keeps_end else "right")
        rows = self._tokenizer.encode_batch(texts)
        return SimpleNamespace(
            input_ids=torch.tensor([row.ids for row in rows]),
            attention_mask=torch.tensor([row.attention_mask for row in rows]),
            offset_mapping=torch.tensor([row.offsets for row in rows]),
        )


class PieceTokenizer:
    """XLM-R's, without offsets. `tokenizers` would take 260 MB more for the same ids."""

    separator, _BEGIN, _END, _UNKNOWN = "</s>", 0, 2, 3

    def __init__(self, path: Path) -> None:
        self._pieces = SentencePieceProcessor(model_file=str(path))

    def __call__(
        self, texts: list[str], max_length: int = 512, keeps_end: bool = False
    ) -> SimpleNamespace:
        rows, room = [], max_length - 2
        for text in texts:
            ids: list[int] = []
            for part in self._pieces.encode(text.split(self.separator)):
                ids += [*(piece + 1 if piece else self._UNKNOWN for piece in part), self._END]
            kept = ids[:-1][-room:] if keeps_end else ids[:-1][:room]
            rows.append(torch.tensor([self._BEGIN, *kept, self._END]))
        mask = pad_sequence(list(map(torch.ones_like, rows)), batch_first=True)
        return SimpleNamespace(input_ids=pad_sequence(rows, batch_first=True), attention_mask=mask)


@dataclass(frozen=True)
class SentenceEncoder:
    bert: Bert
    tokenizer: BertTokenizer | PieceTokenizer

    def meanings(self, texts: Sequence[str]) -> Tensor:
        """[texts, width], each of length 1."""
        tokens = self.tokenizer(list(map(plain, texts)), MOST_TOKENS)
        states = self.bert(tokens.input_ids, tokens.attention_mask).last_hidden_state
        return meanings_from(states, tokens.attention_mask)

    def halfway(self, pairs: Sequence[tuple[str, str]]) -> tuple[Tensor, Tensor]:
        """The middle layer's states, and their lengths. Later layers lose a sentence's grammar."""
        texts = [f" {self.tokenizer.separator} ".join(pair) for pair in pairs]
        tokens = self.tokenizer(texts, MOST_TOKENS, keeps_end=True)
        depth = self.bert.config.num_hidden_layers // 2
        output = self.bert(tokens.input_ids, tokens.attention_mask, depth=depth)
        return output.last_hidden_state, tokens.attention_mask.sum(1)


def by_text(read: Callable[[Sequence[str]], Tensor], texts: Iterable[str]) -> dict[str, Tensor]:
    """The meanings of many, read in batches of like length."""
    ordered = sorted(set(texts), key=lambda text: (len(text), text))
    batches = (ordered[start : start + _BATCH] for start in range(0, len(ordered), _BATCH))
    return {text: m for some in batches for text, m in zip(some, read(some), strict=True)}


def meanings_from(states: Tensor, mask: Tensor) -> Tensor:
    return F.normalize((states * mask[..., None]).sum(1).float(), dim=-1)


def plain(text: str) -> str:
    """A recogniser's capitals and punctuation are not to be trusted."""
    return re.sub(r"[,.?!]+(?=\s|$)", "", text).lower().strip()


def load_bert(name: str) -> tuple[Bert, BertTokenizer | PieceTokenizer]:
    with opening(name, torch.device("cpu"), 4, "Close other programs.") as folder:
        config = json.loads((folder / "config.json").read_bytes())
        encoder = Bert(config, load_file(folder / "model.safetensors")).requires_grad_(False).eval()
        if (folder / _PIECES).exists():
            return encoder, PieceTokenizer(folder / _PIECES)
        return encoder, BertTokenizer(read_tokenizer(folder))
