"""Writes random training programs: two networks that take turns, or a forward that writes."""

import abc
import random
import re
import string
import textwrap
from collections import defaultdict
from typing import NamedTuple

from tests.property import training_vocabulary as words


class Program(NamedTuple):
    files: dict[str, str]  # by module name
    commands: list[tuple[str, ...]]  # a module to run as a script, and its arguments
    features: tuple[str, ...] = ()  # each can be left out when the program is written again

    def listing(self):
        return "\n".join(
            f"# {name}.py\n{text.removeprefix(words.IMPORTS).strip()}"
            for name, text in self.files.items()
        )


def write_training_program(seed, without=frozenset()):
    """The same seed gives the same program, less the features named in `without`."""
    writer = _TwoNetworks if random.Random(seed).random() < 0.55 else _WritingForward
    return writer(seed, without).write()


class _Writer(abc.ABC):
    """Each feature draws from a generator of its own, so leaving it out changes no other."""

    networks: tuple[tuple[str, str], ...]  # each with its optimizer
    places: tuple[str, ...]  # in an iteration; a repeated one is likelier
    tensor_places: tuple[str, ...]  # those at which `tensor` exists
    tensor: str

    def __init__(self, seed, without):
        self.seed, self.without, self.features = seed, without, []
        self.rng = rng = random.Random(f"{seed} outline")
        self.period = rng.choice([2, 2, 4, 6])
        # Every remainder occurs after the last threshold, and is followed by another iteration.
        self.loop = _fill(rng.choice(words.LOOPS), length=words.LAST_START + self.period + 2)
        self.option = rng.choice(words.OPTIONS)
        self.setup, self.shown, self.placed = [], [], defaultdict(list)
        self.layers, self.parts = {}, []
        self.has_autocast = bool(self.feature("autocast", 0.1))

    @abc.abstractmethod
    def build_networks(self):
        """Adds the networks and their optimizers to the set-up."""

    @abc.abstractmethod
    def iteration(self, is_shared):
        """The function or class that a second caller can share, if any, and the loop's body."""

    @abc.abstractmethod
    def call_again(self, changed):
        """The body of a second caller's loop, with these arguments in place of the usual ones."""

    def write(self):
        self.build_networks()
        core = list(self.setup)
        self.mix_in_extras()
        caller = self.feature("second caller", 0.35)
        in_script = caller is not None and caller.random() < 0.6
        definition, body = self.iteration(is_shared=caller is not None)
        script = [*self.setup, _block(self.loop, body)]
        results = [f"{net}.state_dict()" for net, _ in self.networks]
        ending = [f"print({shown})" for shown in results + self.shown]
        if not in_script:
            script += self.second_caller(caller) if caller else []
            return self.lay_out(definition, [script + ending])
        # The other script sets up only the extras that the shared function needs.
        other = self.second_caller(caller)
        if _names_set_by(self.setup[len(core) :]) & _names_in(other):
            return self.lay_out(definition, [script + ending, self.setup + other + ending])
        return self.lay_out(definition, [script + ending, core + other + ending[: len(results)]])

    def feature(self, name, chance):
        rng = random.Random(f"{self.seed} {name}")
        if rng.random() >= chance or name in self.without:
            return None
        self.features.append(name)
        return rng

    def mix_in_extras(self):
        for name, chance, extras, places in (
            ("scheduler", 0.25, words.SCHEDULERS, self.places),
            ("average", 0.2, words.AVERAGES, self.places),
            ("saved checkpoint", 0.15, words.SAVED_CHECKPOINTS, self.places),
            ("module hook", 0.25, words.MODULE_HOOKS, self.places),
            ("tensor hook", 0.12, words.TENSOR_HOOKS, self.tensor_places),
            ("alias", 0.15, words.ALIASES, self.tensor_places),
            ("tensor print", 0.15, words.TENSOR_PRINTS, self.tensor_places),
            ("print", 0.2, words.PRINTS, self.places),
            ("gradient log", 0.15, words.GRADIENT_LOGS, self.places),
            ("freezing", 0.15, words.FREEZES, ("start", "start", "start", "between", "end")),
            ("late write", 0.15, words.LATE_WRITES, self.places),
        ):
            if rng := self.feature(name, chance):
                self.mix_in(rng, rng.choice(extras), rng.choice(places))

    def mix_in(self, rng, extra, place):
        net, opt = rng.choice(self.networks[:1] + self.networks)
        values = {
            "net": net,
            "opt": opt,
            "layer": rng.choice(self.layers[net]),
            "part": rng.choice(self.parts),
            "tensor": self.tensor,
            "condition": self.conditions(rng)[0],
            "start": rng.randint(1, words.LAST_START),
        }
        setup, use, shown = (_fill(text, **values) for text in extra)
        if use and "_grad" not in use and rng.random() < 0.2:
            use = _block(f"if {self.conditions(rng)[0]}:", [use])
        for texts, text in ((self.setup, setup), (self.placed[place], use), (self.shown, shown)):
            if text:
                texts.append(text)

    def conditions(self, rng, related=words.EXCLUDING_CONDITIONS):
        """Two conditions on the counter, or on the program's option."""
        pair = rng.choices(
            [
                rng.choice(related),
                rng.sample(words.COUNTER_CONDITIONS, 2),
                rng.sample(self.option.conditions, 2),
            ],
            [4, 3, 3],
        )[0]
        modulus = rng.choice([n for n in range(2, self.period + 1) if self.period % n == 0])
        start = rng.randint(1, words.LAST_START)
        return [
            _fill(text, modulus=modulus, last=modulus - 1, period=self.period, start=start)
            for text in pair
        ]

    def add_optimizers(self):
        for net, opt in self.networks:
            optimizer = _fill(self.rng.choice(words.OPTIMIZERS), held=f"{net}.parameters()")
            self.setup.append(f"{opt} = {optimizer}")
        self.setup.append("weight = torch.rand(4, 4) + 0.5")

    def parameters_for(self, body):
        """What a function with this body takes from its caller."""
        given = (_names_set_by(self.setup) | {"i", "args"}) & _names_in(body)
        return ["x", "weight", *sorted(given - {"weight"})]

    def calls(self, name, chance):
        """Gives the text of a call, which may be an activation checkpoint."""
        if rng := self.feature(name, chance):
            ending = f"use_reentrant={rng.random() < 0.5}"
            return lambda callee, arguments: f"checkpoint({callee}, {arguments}, {ending})"
        return lambda callee, arguments: f"{callee}({arguments})"

    def maybe_autocast(self, statements):
        if self.has_autocast:
            return [_block('with torch.autocast("cpu", dtype=torch.bfloat16):', statements)]
        return statements

    def second_caller(self, rng):
        """A loop that hands the shared function other arguments."""
        net, opt = self.networks[-1]
        before, each, after = [], [], []
        kind = rng.choice(["number", "alias", "optimizer", "dtype", "gradients"])
        if kind == "number":
            changed = {"weight": "0.5"}
        elif kind == "dtype":
            changed = {"weight": "weight.double()"}
        elif kind == "alias":
            changed = {"weight": "table[0]"}
            before, after = ["table = torch.rand(2, 4, 4)"], ["print(table)"]
        elif kind == "gradients":
            changed = {}
            each = [f"print([p.grad for p in {self.networks[0][0]}.parameters()])"]
        else:
            changed = {"x": "encoder(x)", opt: "joint_opt"}
            held = f"[*{net}.parameters(), *encoder.parameters()]"
            before = ["encoder = nn.Linear(4, 4)", f"joint_opt = torch.optim.SGD({held}, lr=0.1)"]
            after = ["print(encoder.state_dict())"]
        return [*before, _block(self.loop, self.call_again(changed) + each), *after]

    def lay_out(self, definition, scripts):
        rng = random.Random(f"{self.seed} files")
        has_library = bool(definition) and rng.random() < (0.7 if scripts[1:] else 0.15)
        is_imported = len(scripts) > 1 and not has_library
        in_main = self.feature("main function", 0.25)
        files = {"library": _file([definition])} if has_library else {}
        commands = []
        for name, script in zip(("train", "finetune"), scripts, strict=False):
            lines = [""]
            if "args" in _names_in(script):
                script = ["parser = argparse.ArgumentParser()", self.option.declaration, *script]
                lines = self.option.command_lines
            commands += [(name, *line.split()) for line in lines]
            head = [definition] if definition else []
            if has_library or name != "train":
                shared = definition.split("(")[0].split()[1]
                head = [f"from {'library' if has_library else 'train'} import {shared}"]
            if in_main:
                head, script = [*head, _block("def main():", script)], ["main()"]
            if in_main or is_imported:
                script = [_block('if __name__ == "__main__":', script)]
            files[name] = _file(head + script)
        return Program(files, commands, tuple(self.features))


class _TwoNetworks(_Writer):
    """One network's step comes before the other's backward, which may need the old weights."""

    networks = (("disc", "opt_d"), ("gen", "opt_g"))
    places = ("start", "forward", "first backward", *["between"] * 5, "cleared", "last", "end")
    tensor_places = ("forward", "forward", "between", "end")
    tensor = "fake"

    def build_networks(self):
        for net, _ in self.networks:
            self.setup.append(f"{net} = {self.rng.choice(words.NETWORKS)}")
            self.layers[net] = [net, f"{net}[0]", f"{net}[1]"]
        self.parts = ["gen", "gen", "gen[0]"]
        self.add_optimizers()

    def iteration(self, is_shared):
        body = self.updates()
        if not (self.feature("function", 0.25) or is_shared):
            return "", body
        self.parameters = self.parameters_for(body)
        return _block(f"def train_step({', '.join(self.parameters)}):", body), self.call_again({})

    def call_again(self, changed):
        return [f"train_step({', '.join(changed.get(name, name) for name in self.parameters)})"]

    def updates(self):
        at = self.placed
        order = self.rng.choices(
            ["one score", "two scores", "generator first", "fresh score", "limited", "retained"],
            [4, 4, 1, 3, 1, 2],
        )[0]
        call = self.calls("activation checkpoint", 0.12)
        g_loss = "g_loss = (F.softplus(-score) * weight).mean()"
        scores = [f"score = {call('disc', 'fake')}", g_loss]
        if order in ("two scores", "fresh score"):
            d_loss, retain = "d_loss = F.softplus(disc(fake.detach())).mean()", ""
        else:
            d_loss, retain = "d_loss = F.softplus(score).mean()", "retain_graph=True"
        forward = ["fake = gen(x)", *([] if order == "fresh score" else scores), d_loss]
        first, second = ("d_loss", "opt_d"), ("g_loss", "opt_g")
        if order == "generator first":
            first, second = second, first
        guards = [None, None]
        if order == "retained":
            when, guards[1] = self.conditions(self.rng, words.IMPLYING_CONDITIONS)
            retain = f"retain_graph=bool({when})"
        elif rng := self.feature("alternation", 0.4):
            guards = self.conditions(rng)
            guards[1] = guards[1] if rng.random() < 0.8 else None
        is_late = order in ("limited", "retained")  # both backwards come before both steps
        step = f"{first[1]}.step()"
        limit = "inputs=list(gen.parameters())" if is_late else ""
        turns = [
            [f"{first[1]}.zero_grad()", f"{first[0]}.backward({retain})", *at["first backward"]],
            [f"{second[1]}.zero_grad()", *at["cleared"], f"{second[0]}.backward({limit})"],
        ]
        fresh = self.maybe_autocast(scores) if order == "fresh score" else []
        turns[0] += [] if is_late else [step]
        turns[1] = [*fresh, *turns[1], *at["last"]]
        turns[1].append(f"{second[1]}.step()")
        return [
            *at["start"],
            *self.maybe_autocast(forward),
            *at["forward"],
            *_under(guards[0], turns[0]),
            *at["between"],
            *_under(guards[1], turns[1]),
            *(_under(guards[0], [step]) if is_late else []),
            *at["end"],
        ]


class _WritingForward(_Writer):
    """A function or a module writes an activation, which an operation may have saved."""

    networks = (("net", "opt"),)
    places = ("start", "between", "between", "between", "last", "end")
    tensor_places = ("made", "made", "written")
    tensor = "h"

    def build_networks(self):
        self.is_module = self.rng.random() < 0.5
        self.activation = self.rng.choice(words.ACTIVATIONS)
        if self.is_module:
            self.setup.append("net = Net()")
            self.layers["net"] = ["net.first", "net.activation", "net.activation", "net.last"]
        else:
            layers = f"nn.Linear(4, 4), {self.activation}, nn.Linear(4, 4)"
            self.setup.append(f"net = nn.Sequential({layers})")
            self.layers["net"] = ["net[0]", "net[1]", "net[1]", "net[2]"]
        self.parts = self.layers["net"][:1]
        self.add_optimizers()

    def iteration(self, is_shared):
        at = self.placed
        body = self.forward()
        self.parameters = self.parameters_for(body)
        self.callee = "net" if self.is_module else "predict"
        listed = ", ".join(self.parameters)
        if self.is_module:
            layers = [
                "super().__init__()",
                "self.first = nn.Linear(4, 4)",
                f"self.activation = {self.activation}",
                "self.last = nn.Linear(4, 4)",
            ]
            methods = [
                _block("def __init__(self):", layers),
                _block(f"def forward(self, {listed}):", body),
            ]
            definition = _block("class Net(nn.Module):", methods)
        else:
            definition = _block(f"def predict({listed}):", body)
        call = self.calls("activation checkpoint", 0.12)(self.callee, listed)
        return definition, [
            *at["start"],
            # A reentrant checkpoint has a graph only if an argument has one.
            *(["x = x.clone().requires_grad_()"] if "reentrant=True" in call else []),
            "opt.zero_grad()",
            *self.maybe_autocast([f"loss = {call}.pow(2).mean()"]),
            *at["between"],
            "loss.backward()",
            *at["last"],
            "opt.step()",
            *at["end"],
        ]

    def call_again(self, changed):
        arguments = ", ".join(changed.get(name, name) for name in self.parameters)
        opt = changed.get("opt", "opt")
        return [
            f"{opt}.zero_grad()",
            f"{self.callee}({arguments}).pow(2).mean().backward()",
            f"{opt}.step()",
        ]

    def forward(self):
        rng = self.rng
        first, activation, last = (
            ("self.first", "self.activation", "self.last")
            if self.is_module
            else ("net[0]", "net[1]", "net[2]")
        )
        body = [f"h = {activation}({first}(x))", f"operand = {rng.choice(words.OPERANDS)}"]
        write, ending = rng.choice(words.WRITES), []
        if dtype := self.feature("dtype", 0.25):
            body.append(dtype.choice(words.OTHER_DTYPES))
        if layout := self.feature("layout", 0.25):
            change, view = layout.choice(words.LAYOUTS)
            body.append(change)
            ending.append(view)
        body += self.placed["made"]
        use_guard = write_guard = None
        if guards := self.feature("conditional write", 0.3):
            write_guard, use_guard = self.conditions(guards)
        # A cast would hide a changed dtype from the last layer, so most programs have none.
        result = f"{last}(h.float())" if dtype and dtype.random() < 0.5 else f"{last}(h)"
        if "bfloat16()" in "".join(body):
            result = f"{last}(h.float())"
        if use := self.feature("use", 0.6):
            body += ["side = 0"] if use_guard else []
            body += _under(use_guard, [f"side = {use.choice(words.USES)}"])
            result += " + side"
        body += [*_under(write_guard, [write]), *self.placed["written"], *ending]
        return [*body, f"return {result}"]


def _fill(template, **values):
    return string.Template(template).substitute(values)


def _block(header, statements):
    return header + "\n" + textwrap.indent("\n".join(statements), "    ")


def _under(condition, statements):
    return [_block(f"if {condition}:", statements)] if condition else statements


def _file(statements):
    return "\n".join([words.IMPORTS, *statements]) + "\n"


def _names_in(statements):
    return set(re.findall(r"""(?<![\w."'])[a-z_]\w*""", "\n".join(statements)))


def _names_set_by(statements):
    return set(re.findall(r"^(?:def )?(\w+)(?: = |\(.*:$)", "\n".join(statements), re.MULTILINE))
