"""The bytes of the .bin file that ncnn's other layers own, which lie between one Gemm's constants and the next's."""

from tilewright.ncnn.param import Layer
from tilewright.ncnn.weights import Cursor

# Every built-in type that has no `load_model` of its own.
WEIGHTLESS = frozenset(
    """AbsVal ArgMax BNLL BinaryOp CELU Cast Clip Concat CopyTo Crop CumulativeSum DeepCopy DetectionOutput Diag Dropout
    ELU Einsum Eltwise Erf Exp ExpandDims Flatten Flip Fold GELU GLU GridSample HardSigmoid HardSwish Input Interp
    InverseSpectrogram LRN Log MVN MatMul Mish Noop PSROIPooling Packing Permute PixelShuffle Pooling Pooling1D
    Pooling3D Power PriorBox Proposal ROIAlign ROIPooling ReLU Reduction Reorg Reshape RotaryEmbed SDPA SELU SPP Shrink
    ShuffleChannel Sigmoid Slice Softmax Softplus Spectrogram Split Squeeze StatisticsPooling Swish TanH Threshold Tile
    UnaryOp Unfold YoloDetectionOutput Yolov3DetectionOutput""".split()  # noqa: SIM905
)

# The id of the flag with which a convolution takes its weights as an input, and so owns none.
_DYNAMIC_WEIGHTS = {
    **dict.fromkeys(["Convolution", "Convolution1D", "ConvolutionDepthWise", "ConvolutionDepthWise1D"], 19),
    **dict.fromkeys(["Deconvolution", "Deconvolution1D", "DeconvolutionDepthWise", "DeconvolutionDepthWise1D"], 28),
}
_SCALE_IS_AN_INPUT = -233


def step_over(layer: Layer, cursor: Cursor) -> None:
    """Moves the cursor past the arrays of a layer other than Gemm."""
    p = layer.integer
    match layer.kind:
        case "InnerProduct":  # weights, bias, int8 scales
            cursor.tagged(p(2))
            cursor.raw(p(0) if p(1) else 0)
            cursor.raw(p(0) + 1 if p(8) else 0)
        case "Embed":  # likewise
            cursor.tagged(p(3))
            cursor.raw(p(0) if p(2) else 0)
            cursor.raw(1 if p(18) else 0)
        case "LayerNorm" | "InstanceNorm":  # gains and biases, if it is affine
            cursor.raw(2, p(0) if p(2, 1) else 0)
        case "GroupNorm":  # likewise
            cursor.raw(2, p(1) if p(3, 1) else 0)
        case "RMSNorm":
            cursor.raw(p(0) if p(2, 1) else 0)
        case "Scale":  # scales, and perhaps biases
            cursor.raw(2 if p(1) else 1, 0 if p(0) == _SCALE_IS_AN_INPUT else p(0))
        case "Padding":  # a value for each channel, if they differ
            cursor.raw(p(6))
        case "MemoryData":
            if shape := [size for size in map(p, (0, 1, 2, 11)) if size]:
                (cursor.raw if p(21, 1) else cursor.tagged)(*shape)
        case _ if not _owns_nothing(layer):
            raise ValueError(
                "this type is not supported ahead of a Gemm with constants: it may own bytes of the .bin "
                "file, and without their count the constants cannot be found"
            )


def _owns_nothing(layer: Layer) -> bool:
    if layer.kind in _DYNAMIC_WEIGHTS:
        return layer.integer(_DYNAMIC_WEIGHTS[layer.kind]) != 0
    return layer.kind in WEIGHTLESS
