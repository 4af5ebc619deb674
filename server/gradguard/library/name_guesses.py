"""Everything that the checker guesses from a name, for want of the code behind it.

Each function is one guess, and says why it is made. Call it as `name_guesses.f(...)`:
tests/analysis/test_guesses.py switches each off in turn, and needs a program that then fails.
The patterns are plain strings, so that a check compiles only those that it needs.
"""

from __future__ import annotations

import re
from functools import lru_cache


# The same few names come up thousands of times in one run.
@lru_cache(maxsize=4096)
def _has(pattern: str, name: str) -> bool:
    return bool(re.search(pattern, name))


@lru_cache(maxsize=4096)
def _starts_with(pattern: str, name: str) -> bool:
    return bool(re.match(pattern, name))


# Variables that nothing binds

_USUAL_IMPORTS = {
    "torch": "torch",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "optim": "torch.optim",
    "autograd": "torch.autograd",
    "Variable": "torch.autograd.Variable",
    "np": "numpy",
    "copy": "copy",
    "random": "random",
    "tqdm": "tqdm.tqdm",
}
_SETTINGS = r"_?(\w+_)?(args|opts?|options|cfg|conf|configs?|settings|hparams|hps)$|FLAGS$"
_SETTINGS_CLASS = r"(Config|Args|Arguments|Namespace|Settings|Options|OmegaConf)\b"


def usual_import(name: str) -> str | None:
    """A fragment that is pasted without its imports still means `torch.nn` by `nn`."""
    return _USUAL_IMPORTS.get(name)


def is_settings(name: str) -> bool:
    """The user chooses the fields of `args` or `cfg`, so a branch on one can go either way."""
    return _starts_with(_SETTINGS, name) and not name.endswith("_opt")


def is_settings_attribute(name: str) -> bool:
    """So it is with an inherited `self.args`. But `self.opt` is as often an optimizer."""
    return name != "opt" and is_settings(name)


def is_config_of_model(attribute: str) -> bool:
    """The `config` of an unknown object holds settings, as that of a pretrained model does."""
    return attribute == "config"


def is_settings_class(annotation: str) -> bool:
    """A parameter that is annotated as a `TrainConfig` holds settings, whatever it is called."""
    return _has(_SETTINGS_CLASS, annotation)


# The arguments of a function that nothing calls

_ACTIVATION = (
    r"^(x|y|z|h|q|k|v|src|tgt|query|key|value|memory|residual|skip)\d?$|hidden|feat|logit|pred|"
    r"output|embed|score|^out$|^(x|input)_?\w?$"
)
_DATA = (
    r"mask|label|target|(^|_)(ids?|idx|index|indices|len\w*|size|shape|gt|true|num)(_|$)"
    r"|^(batch|td|tensordict)$"
)
_GROUND_TRUTH = r"^(targets?|labels?|y|gt)($|_)"
_DATA_TRANSFORM = r"^(De)?[Nn]ormali[sz]e|Pre[Pp]rocess|Augment|^Random|Transforms?$"
_OF_A_NETWORK = r"(?i)(sigmoid|softmax|[rg]elu|silu|nn\.(Linear|Conv\w+|Parameter))\("


def is_activation(parameter: str) -> bool:
    """Besides the first argument of a forward, one such as `hidden` comes with a graph."""
    return _has(_ACTIVATION, parameter)


def is_data(parameter: str) -> bool:
    """Masks, labels, sizes and whole batches have no graph, even as the first argument."""
    return _has(_DATA, parameter)


def is_ground_truth(parameter: str) -> bool:
    """Training passes the optional `targets`. The branch without them is for inference."""
    return _has(_GROUND_TRUTH, parameter)


def is_cache(parameter: str) -> bool:
    """Only generation passes the optional `cache`, which it then updates in place."""
    return bool(re.search(r"cache|past|inference", parameter))


def is_data_transform(class_name: str, code: str) -> bool:
    """An augmentation writes freely, as its input has no graph. It has no layer or activation."""
    if re.search(r"Post[Pp]rocess", class_name):  # it may turn logits into scores
        return True
    return _has(_DATA_TRANSFORM, class_name) and not re.search(_OF_A_NETWORK, code)


def is_whole_model(class_name: str) -> bool:
    """A class that is called just `Model` or `Net` is given the batch, which has no graph."""
    return class_name in ("Model", "Net", "Network")


def is_dropout_rate(parameter: str) -> bool:
    """A rate that defaults to 0 is there to be set, and a dropout of 0 would hide its write."""
    return "drop" in parameter


def is_deliberate(parameter: str) -> bool:
    """Whoever sets `inplace=True` has chosen the write, so that default is taken to stay."""
    return bool(re.search(r"in_?place|infer|eval|export|deploy|test", parameter))


def is_loss_part(name: str) -> bool:
    """Where a function returns a loss beside other results, only the loss gets a backward."""
    return "loss" in name.lower()


# Unknown networks

_NETWORK = (
    r"(?i)net|model|module|^(disc|dis|gen|enc|dec)(_|$|\d)|criminator|generator|critic|actor|coder|"
    r"policy|backbone|classifier|head|rnn|lstm|gru|mlp|vae|student|predictor|embed|"
    r"^[gdeq]\d?(_|$)|^qf"
)
_WEIGHTLESS = (
    r"(?i)loss|criteri|^(mse|bce|ce|l1|l2|nll|kl)(_|$)|^act(_|$|\d|iv)|relu|gelu|silu|pool|drop|"
    r"softmax|sigmoid|tanh|(^|_)(fn|func)$"
)
_HELPER = r"_?(get|set|init|reset|load|save|log|post|make|build)"
_FACTORY = r"[A-Z][a-z]|[A-Z]{3}|(get|build|make|create|load|define|init|save)_|\w*(cls|class)$"


def is_network(name: str) -> bool:
    """Calling a `critic` passes the graph on, and saves weights that a step can overwrite."""
    return _has(_NETWORK, name)


def is_weightless(name: str) -> bool:
    """A loss or an activation passes the graph on, and has no weights."""
    return _has(_WEIGHTLESS, name)


def is_class(name: str) -> bool:
    """A capitalised call builds an object: it computes no loss, and clears no gradient."""
    return name[:1].isupper()


def is_factory(name: str) -> bool:
    """`Generator(z_dim)` and `build_model(args)` make a network, and are not one."""
    return _starts_with(_FACTORY, name)


def is_helper(attribute: str) -> bool:
    """A module's unknown `get_mask` is a method, not a layer with weights."""
    return _starts_with(_HELPER, attribute)


def only_measures_input(network: str) -> bool:
    """A position embedding needs only its input's shape, so it is not taken to save that."""
    return bool(re.search(r"(?i)pos|rope|rotary|identity", network))


def copies_network(name: str) -> bool:
    """`EMA(model)` has weights of its own, whereas `wrap(model)` runs those of `model`."""
    return bool(re.search(r"(?i)ema(?![a-z]{2})|averag|swa|copy|clone|target|teacher|ref", name))


# Token embeddings

_HOOKS_EMBEDDING = (
    r"(?<!def )\b(enable_input_require_grads|prepare_model_for_\w+_training"
    r"|(gradient|activation)_checkpointing_enable)(?=\()|gradient_checkpointing=True"
    r"|(?<=get_input_embeddings\(\)\.)register_forward_hook(?=\(\w*grad)"
)
_AVOIDS_LEAF = (
    r"\.disable_input_require_grads\(|use_gradient_checkpointing=False"
    r"|modules_to_save=\[[^]]*embed"
)
_FREEZES_WEIGHTS = (
    r"get_peft_model\(|LoraConfig\(|prepare_model_for_\w+_training\("
    r"|requires_grad_\((?!True|\))|\.requires_grad *= *(?![ =]|True)"
)


def is_token_embedding(name: str) -> bool:
    """In Hugging Face's models, `get_input_embeddings` returns the layer of this name."""
    return name in ("embed_tokens", "word_embeddings", "wte", "tok_embeddings")


def hooks_embedding(code: str) -> str:
    """The call, if any, after which the embedding's output requires grad, frozen or not."""
    found = re.search(_HOOKS_EMBEDDING, code)
    return found[0] if found and not re.search(_AVOIDS_LEAF, code) else ""


def freezes_weights(code: str) -> bool:
    """A project that freezes anything, or adds adapters, freezes the embedding too."""
    return bool(re.search(_FREEZES_WEIGHTS, code))


# Unknown optimizers

_OPTIMIZER = r"(?i)optim|(^|_)opt($|_|[A-Z0-9])|solver|adam|sgd"
_WORD = r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])"
_FILLERS = frozenset(
    (
        *("optimizer", "optimiser", "optim", "opt"),
        *("net", "nets", "network", "model", "models", "module", "self"),
    )
)
_SYNONYMS = {
    **dict.fromkeys(("d", "dis", "disc", "discr", "discrim", "discriminator"), "d"),
    **dict.fromkeys(("g", "gen", "generator"), "g"),
    **dict.fromkeys(("e", "enc", "encoder"), "e"),
    **dict.fromkeys(("dec", "decoder"), "dec"),
}


def is_optimizer(name: str) -> bool:
    """Environments and schedulers have a `step` too, and theirs writes no weight."""
    return _has(_OPTIMIZER, name) and "sched" not in name.lower()


def is_scaler(name: str) -> bool:
    """`scaler.step(optimizer)` is that optimizer's step."""
    return "scaler" in name.lower()


def is_named_after(optimizer: str, network: str) -> bool:
    """`optimizer_d` updates `discriminator`: apart from words like `net`, they say the same."""
    words = _telling_words(optimizer)
    return bool(words) and words == _telling_words(network)


def belongs_to_another_optimizer(network: str, optimizer: str) -> bool:
    """Each half of a GAN has an optimizer named after it, so `optimizer_g` has no other claim."""
    return bool(_telling_words(optimizer) and _telling_words(network) & {"d", "g"})


def applies_gradients_itself(step: str) -> bool:
    """An optimizer's own `step` is the update, unless it leaves that to another or clears too."""
    return not re.search(r"\.\w*step\(|zero_|\.grad *=[^=]", step)


def needs_no_gradient(step: str) -> bool:
    """A `step` that names no gradient and uses only its groups, as in a projection, needs none."""
    code = re.sub(r"#.*", "", step)
    return not re.search(r"(?<!no_)(?<!enable_)grad|self\.(?!param_groups)", code)


def is_own_clipper(function: str) -> bool:
    """A `clip_grad_norm_` that scales each `.grad` is a copy of torch's."""
    head, _, body = function.partition("(")
    is_copy = ".grad" in body and not re.search(r"clip_grad_(norm|value)_?\(", body)
    return is_copy and bool(re.search(r"clip_?grad|grad\w*_clip", head)) and "step(" not in body


def is_optimizer_index(parameter: str) -> bool:
    """Before version 2, Lightning called a hook with this parameter once for each optimizer."""
    return parameter in ("optimizer_idx", "opt_idx")


def optimises_by_hand(training_step: str) -> bool:
    """Lightning refuses `manual_backward` in automatic mode, so a base class has left that."""
    return "manual_backward" in training_step


def _telling_words(name: str) -> set[str]:
    words = (word.lower() for word in re.findall(_WORD, name))
    return {_SYNONYMS.get(word, word) for word in words if word not in _FILLERS}


# What other unknown code does

_READER = r"save|log|add_|write|print|info|debug|watch|summary|plot|count|load_"
_CLEARS = r"(?i)(zero|clear|reset|decay).*grad|grad.*(zero|clear|reset)"
_TRAINS = (
    r"(?i)zero|clear|reset|step|backward|(opt|min)imi[sz]e(?!r)|update|apply"
    r"|^_?(train|fit)(?!.*(context|ctx)$)"
)
_FREEZES = r"(?i)freez|froz|grad|toggle|trainable|peft|lora"
_RESETS = r"(?i)reset|detach|clear|repackage|init"
_CHANGES_GRAD_MODE = r"(?i)grad|infer|eval|frozen|freeze"
_RETURNS_SETTINGS = (
    r"(?i)(^|_)(args|opts?|options|config|cfg|hparams)$|^parse|^(CfgNode|ConfigDict|safe_load)$"
)
_QUESTION = r"_?(is|has|use|get_rank|get_world|device_count)"
_RETURNS_RECEIVER = frozenset(
    (
        *("to", "cuda", "cpu", "type", "float", "half", "double", "bfloat16"),
        *("train", "eval", "share_memory", "apply"),
    )
)
_COMMON_ATTRIBUTES = frozenset(
    (
        *("to", "cuda", "cpu", "type", "float", "half", "double", "bfloat16", "int", "bool"),
        *("data", "device", "dtype", "shape", "size", "dim", "grad", "real", "imag", "T", "t"),
        *("split", "add", "put", "index_select", "max", "min", "sort", "round", "item", "log"),
    )
)


def only_reads(function: str) -> bool:
    """`save_checkpoint(model, optimizer)` is likely to leave the gradients as they are."""
    return _starts_with(_READER, function)


def only_measures(call: str) -> bool:
    """`ema.update(model)` and `grad_norm(model)` clear no gradient, as `tidy(model)` may."""
    return bool(
        re.search(r"(?i)(\b|_)(ema|swa|lr)(\b|_)|averag|clip|norm|sched|eval|valid|sync", call)
    )


def clears_gradients(function: str) -> bool:
    """`clear_grads()` may reach an optimizer that it is not handed."""
    return _has(_CLEARS, function)


def may_train_what_it_gets(function: str) -> bool:
    """`train_step(optimizer)`, or an inherited one, may clear and apply that one's gradients."""
    return _has(_TRAINS, function)


def may_freeze(function: str) -> bool:
    """After `freeze(model)`, nothing can be said of which parameters require grad."""
    return _has(_FREEZES, function) and not re.search("clip|norm|accum", function)


def may_empty_list(function: str) -> bool:
    """`reset(states)` may drop the tensors that would carry a graph into the next iteration."""
    return _has(_RESETS, function)


def detaches_in_place(function: str) -> bool:
    """`detach_state(hidden)` cuts the graph of the tensor that it is handed."""
    return "detach" in function


def may_change_grad_mode(manager: str) -> bool:
    """A context manager or a decorator such as `frozen` may turn gradients off."""
    return _has(_CHANGES_GRAD_MODE, manager)


def is_autocast(manager: str) -> bool:
    """Under any `autocast`, an operation may save a cast copy and not its input."""
    return "autocast" in manager.lower()


def returns_settings(function: str) -> bool:
    """What `parse_args()` or `load_config()` returns is the user's choice."""
    return _has(_RETURNS_SETTINGS, function)


def copies_settings(method: str) -> bool:
    """The defaults in `cfg.clone()` are there to be overridden."""
    return method in ("clone", "copy")


def keeps_word(method: str) -> bool:
    """A test of `args.mode.lower()` is a test of that setting."""
    return method in ("lower", "upper", "strip")


def always_answers_alike(function: str) -> bool:
    """Two branches on `is_main_process()` go the same way."""
    return _starts_with(_QUESTION, function)


def returns_receiver(method: str) -> bool:
    """`model.to(device)` is still `model`."""
    return method in _RETURNS_RECEIVER


def looks_up_item(method: str) -> bool:
    """`config.get("key")` is the same value each time, as `config["key"]` is."""
    return method == "get"


def is_common_attribute(name: str) -> bool:
    """Tensors have it, but so do networks, dictionaries and strings: it shows no tensor."""
    return name in _COMMON_ATTRIBUTES


def is_dtype(name: str) -> bool:
    """In `x.to(weight_dtype)`, the unknown argument is no device."""
    return "type" in name


# Code that can be read, but is not worth its cost

_CURES = {
    "requires_grad": r"requires_grad_\(|requires_grad *=[^=]",
    "gradient": r"zero_grad|\.grad *=[^=]|\.grad\.(data\.)?zero_|backward\(",
    "carrier": r"detach|\.clear\(|\.pop(left)?\(|del",
    "layer": r"setattr\(|_modules\[|add_module\(|\.inplace *=[^=]",
    "tensor": r"clone\(",
}
_HANDLES_PARAMETERS = (
    r"(?i)optim|\.step\(|\.grad\b|\bgrad\(|load|parameters\(|requires_grad|setattr|add_module"
    r"|register_|Module(List|Dict)|Parameter(List|Dict)|Sequential|\.data\b|copy_"
)
_SELECTION = r"[\w\])]\[[^\[\]\n]*|etattr\(.*|\w+ *(?:==|!=|<|>)"


def may_be_the_cure(code: str, of: str) -> bool:
    """Code that was not run, and speaks of what would undo a hazard, most likely does undo it."""
    return bool(re.search(_CURES[of], code))


def may_handle_parameters(code: str) -> bool:
    """Code that was not run can hold, step, read or load a parameter only with such words."""
    return bool(re.search(_HANDLES_PARAMETERS, code))


def only_follows_training(call: str) -> bool:
    """A scheduler, a moving average and a checkpoint neither step nor read a gradient."""
    return bool(re.search(r"(?i)sched|warmup|state_dict|(\b|_)(lr|ema)(\b|_)", call))


def may_switch_grad_mode(code: str) -> bool:
    """Only these calls of torch change the mode for the code that comes after a function."""
    return "set_grad_enabled" in code or "__enter__" in code


def writes_in_place(code: str) -> bool:
    """A custom Function's `backward` is run only for what it may overwrite."""
    return bool(re.search(r"_\(|[-+*/\]] ?=(?!=)|out=", code))


def may_begin_training(code: str) -> bool:
    """A loop or a function with a backward gets a fresh budget, whatever the set-up has spent."""
    return "backward(" in code or "def training_step" in code


def may_lead_to_training(code: str) -> bool:
    """Once the set-up's budget is spent, a `main` that calls `fit` is still followed."""
    return bool(re.search(r"(?i)(backward|train(?!ed)\w*|fit|learn|main|run|epoch\w*)\(", code))


def may_take_part(code: str) -> bool:
    """After a long forward, the helper that clears or steps is still followed."""
    return may_lead_to_training(code) or ".step(" in code or may_be_the_cure(code, "gradient")


def may_use_torch(text: str) -> bool:
    """Any other file is about paths, settings and numbers, which are not worth many steps."""
    has_hidden_imports = "import *" in text and "def " in text
    return has_hidden_imports or any(word in text for word in ("torch", "nn.", "F.", "def forward"))


def counter_selects(counter: str, loop: str) -> bool:
    """A counter that picks an item, an attribute or a branch is worth following exactly."""
    return any(counter in re.findall(r"\w+", place) for place in re.findall(_SELECTION, loop))


# Torch's own names, where the op table has no column for the fact

_IDEMPOTENT = ("clamp", "clip", "fill", "zero", "renorm", "mul")
_KEEPS_GRADIENT = ("clamp", "clip", "nan_to_num", "sign", "masked", "index")


def is_idempotent(operation: str) -> bool:
    """Run again, it changes nothing. `mul` counts for `weight.data *= mask` in each forward."""
    return any(word in operation for word in _IDEMPOTENT)


def keeps_gradient(operation: str) -> bool:
    """Clamping or masking a `.grad` is no substitute for clearing it, as scaling may be."""
    return any(word in operation for word in _KEEPS_GRADIENT)


def is_torch_module(name: str) -> bool:
    """`F.relu_(x)` writes `x`, whereas `x.relu_()` writes what stands before the dot."""
    return name in ("torch", "F", "functional", "init")
