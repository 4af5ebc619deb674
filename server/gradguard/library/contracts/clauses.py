"""What a contract can say. A string of several words is a list of names.

A name stands for an argument of the call or, in a method, for an attribute of its object.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

# What a call does


class Backward(NamedTuple):
    loss: str


class Step(NamedTuple):
    optimizer: str
    only_if: str = ""  # a flag that is on by default
    clears: bool = False  # the gradients, after the step
    every: str = ""  # a count of calls, of which only the last does anything


class Overwrite(NamedTuple):
    """Writes these tensors, or the parameters of this network, with gradients off."""

    target: str
    through_data: bool = False  # behind the version counter, so that torch raises nothing
    restores: bool = False  # it puts the earlier values back


class Optimise(NamedTuple):
    """Unless `optimizer` is given, makes one for the first of `sources` that is."""

    optimizer: str
    sources: str


Effect = Backward | Step | Overwrite | Optimise

# What a call returns. A plain name is that very value, and None is unknown.


class Fresh(NamedTuple):
    """A new tensor that has the graph of these, and saves none of them."""

    sources: str


class Reduced(NamedTuple):
    """A sum or a mean saves nothing. An extreme or a product saves its input and its result."""

    source: str
    default: str
    chosen_by: str = ""


class Setting(NamedTuple):
    dictionary: str
    key: str


class Runs(NamedTuple):
    """What this network returns for that input, or else for the call's own arguments."""

    network: str
    on: Fresh | None = None


class Copy(NamedTuple):
    network: str


class Object(NamedTuple):
    """With a method `forward`, it is a module. Its other members are unknown, or `wraps`'s."""

    attributes: dict[str, Result]
    methods: dict[str, Call]
    wraps: str = ""


class Several(NamedTuple):
    """A tuple."""

    parts: tuple[Result, ...]


Result = str | Fresh | Reduced | Setting | Runs | Copy | Object | Several | None

# Contracts


class Call(NamedTuple):
    """A function, a method or a constructor. It only reads the arguments that it does not name."""

    parameters: str = ""
    does: tuple[Effect, ...] = ()
    returns: Result = None


class Layer(NamedTuple):
    """A layer of `torch.nn`. An argument may choose it: by a class, a name, or a `type` entry."""

    default: str | None
    chosen_by: str = ""
    only_if: str = ""  # a flag that is on by default
    options: str = ""  # of the layer, each as `name=argument`
    is_in_place: bool = False  # unless an option says otherwise


class Block(NamedTuple):
    """A module that saves and writes what these layers would, one after another."""

    parameters: str
    layers: dict[str, Layer]  # by their attribute
    unless: str = ""  # with any of these arguments, built or called, it is an unknown network


class BuildsLayer(NamedTuple):
    parameters: str
    layer: Layer
    returns: Literal["layer", "name and layer", "class"] = "layer"


class Network(NamedTuple):
    """A model that is too large to describe. It saves its weights, and writes no argument."""

    parameters: str
    saves: str = ""  # these arguments
    saves_to_train: str = ""  # and these, if its first layer is trained
    tensors: str = ""  # these fields of its result are tensors that it does not save
    saved_results: str = ""  # these it saves, or their items
    earlier_results: str = ""  # its later layers save the items of these, but for the last
    has_head: bool = False  # which saves the last item too, if it is trained
    keeps_graph_in: str = ""  # it leaves the graph in this argument
    methods: str = ""  # these run it too


class Adapter(NamedTuple):
    """Returns the network that it is given, frozen, with trained layers added."""

    network: str


class Record(NamedTuple):
    """Keeps its arguments as attributes and as entries."""


class Loss(NamedTuple):
    keys: str  # in the result; these share one graph
    trains: str
    also_saves: str = ""  # networks whose weights it needs and gives no gradient


class Losses(NamedTuple):
    """A module that is built from networks, and returns several losses by name."""

    networks: str
    losses: tuple[Loss, ...]
    own: str = ""  # networks of which it trains a copy, and parameters that it makes


class Rearranges(NamedTuple):
    """A function of einops, or its layer. The pattern decides between a view and a copy."""

    function: Literal["rearrange", "repeat", "reduce", "einsum", "unpack"]
    is_layer: bool = False


class PassesMessages(NamedTuple):
    """A base class whose `propagate` calls `message`, `aggregate` and `update`."""


class Instantiates(NamedTuple):
    """Calls what its settings name under this key, with the other settings as arguments."""

    key: str


Contract = (
    Call
    | Block
    | BuildsLayer
    | Network
    | Adapter
    | Record
    | Losses
    | Rearranges
    | PassesMessages
    | Instantiates
)
