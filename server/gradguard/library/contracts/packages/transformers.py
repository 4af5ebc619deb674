"""The models. `Trainer` is a framework: see `frameworks/transformers_trainer.py`."""

from gradguard.library.contracts.clauses import Network, Record

_ANY = Network(
    "input_ids",
    saves_to_train="input_ids decoder_input_ids pixel_values",
    tensors="loss logits last_hidden_state",
    saved_results="attentions",
    earlier_results="hidden_states",
    keeps_graph_in="past_key_values",
)

RELEASE = "transformers 5.27"
CONTRACTS = {
    r"\w+Output(With\w+)?(?<!^ModelOutput)": Record(),
    # A causal model shifts a copy of its labels. Most normalise their embeddings first.
    r"\w+ForCausalLM": _ANY._replace(saves="inputs_embeds", has_head=True),
    r"\w+For(MaskedLM|Seq2SeqLM|(Sequence|Token|Image)Classification)|T5ForCond\w+": _ANY._replace(
        saves="labels"
    ),
    r"(Bert|Roberta|XLMRoberta|ViT)Model": _ANY._replace(saved_results="attentions pooler_output"),
    r"\w+Model(WithProjection)?|(?!DataCollator)\w+For[A-Z]\w+": _ANY,
}
