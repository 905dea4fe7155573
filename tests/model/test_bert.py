import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from duplexlm._defaults import MULTILINGUAL_ENCODER
from duplexlm._files import hub_folder
from duplexlm.model.bert import BertTokenizer, PieceTokenizer, load_bert
from duplexlm.model.pretrained import load_pretrained, read_tokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"


@torch.no_grad()
def test_tokens_and_outputs_equal_those_of_transformers():
    texts = ["Grüß dich, [MASK]!", "", "Far too long. " * 9]
    options = {"padding": True, "truncation": True, "max_length": 16, "return_tensors": "pt"}
    results = []
    for encoder, tokenizer in (
        load_bert(NAME),
        load_pretrained(NAME, torch.device("cpu"), AutoModel, AutoTokenizer),
    ):
        tokens = tokenizer(texts, return_offsets_mapping=True, **options)
        outputs = encoder(tokens.input_ids, tokens.attention_mask).last_hidden_state
        weights = {k: w for k, w in encoder.state_dict().items() if "pooler" not in k}
        results.append([tokens.input_ids, tokens.offset_mapping, outputs, weights])
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)


@pytest.mark.parametrize("keeps_end", [False, True])
def test_multilingual_tokens_equal_those_of_the_published_tokenizer(keeps_end):
    texts = ["Grüß dich! </s> ja", " </s> ", "", "今日は晴れ。 नमस्ते 𐌰", "Viel zu lang. " * 9]
    folder = hub_folder(MULTILINGUAL_ENCODER)
    tokenizers = load_bert(MULTILINGUAL_ENCODER)[1], BertTokenizer(read_tokenizer(folder))
    ours, theirs = (tokenizer(texts, 16, keeps_end) for tokenizer in tokenizers)
    assert isinstance(tokenizers[0], PieceTokenizer)
    assert tokenizers[0].separator == tokenizers[1].separator
    assert torch.equal(ours.input_ids, theirs.input_ids)
    assert torch.equal(ours.attention_mask, theirs.attention_mask)
