from gradguard.library.contracts.clauses import Adapter

RELEASE = "peft 0.22"
CONTRACTS = {
    r"get_peft_model|PeftModel\w*|prepare_model_for_kbit_training": Adapter("model"),
}
