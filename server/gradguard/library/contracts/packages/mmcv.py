from gradguard.library.contracts.clauses import Block, BuildsLayer, Layer, Network

_SIZES = "in_channels out_channels kernel_size stride padding dilation"
_LAYERS = {
    "conv": Layer("Conv2d"),
    "bn": Layer(None, "norm_cfg"),
    "activate": Layer("ReLU", "act_cfg", options="inplace=inplace", is_in_place=True),
}

RELEASE = "mmcv 2.2"
CONTRACTS = {
    "ConvModule": Block(
        f"{_SIZES} groups bias conv_cfg norm_cfg act_cfg inplace",
        _LAYERS,
        unless="order activate norm",
    ),
    "DepthwiseSeparableConvModule": Block(
        f"{_SIZES} norm_cfg act_cfg", _LAYERS, unless="pw_act_cfg"
    ),
    "build_activation_layer": BuildsLayer("cfg", Layer(None, "cfg")),
    "build_norm_layer": BuildsLayer("cfg", Layer(None, "cfg"), returns="name and layer"),
    "build_conv_layer": BuildsLayer("", Layer("Conv2d")),
    "FFN|Scale|Linear": Network("x", saves_to_train="x"),
}
