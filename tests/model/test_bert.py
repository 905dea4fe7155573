import torch
from transformers import AutoModel, AutoTokenizer

from duplexlm.model.bert import load_bert
from duplexlm.model.pretrained import load_pretrained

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
