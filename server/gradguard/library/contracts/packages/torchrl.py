from gradguard.library.contracts.clauses import Call, Loss, Losses, Object

_ACTOR = Loss("loss_actor", "actor_network", also_saves="qvalue_network")
_QVALUE = Loss("loss_qvalue loss_cql", "qvalue_network")

RELEASE = "torchrl 0.15"
CONTRACTS = {
    r"(SAC|TD3|CrossQ|CQL)Loss": Losses(
        "actor_network qvalue_network",
        (_ACTOR, _QVALUE, Loss("loss_alpha", "log_alpha")),
        own="qvalue_network log_alpha",
    ),
    "DDPGLoss": Losses(
        "actor_network value_network",
        (_ACTOR._replace(also_saves="value_network"), Loss("loss_value", "value_network")),
    ),
    r"(Clip|KLPEN)?PPOLoss|A2CLoss": Losses(
        "actor_network critic_network",
        (
            Loss("loss_objective loss_entropy", "actor_network"),
            Loss("loss_critic", "critic_network"),
        ),
    ),
    "DQNLoss": Losses("value_network", (Loss("loss", "value_network"),)),
    # They write only the target networks, which no loss saves.
    r"(Soft|Hard)Update": Call(returns=Object({}, {"step": Call()})),
}
