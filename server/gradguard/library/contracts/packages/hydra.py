from gradguard.library.contracts.clauses import Instantiates

RELEASE = "Hydra 1.3"
CONTRACTS = {"instantiate|call": Instantiates("_target_")}
