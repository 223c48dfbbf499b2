"""The standard operators that work on each element by itself."""

UNARY = (
    *("Identity", "Cast", "Neg", "Abs", "Clip", "Reciprocal", "Sqrt", "Log", "Exp", "Sin", "Cos", "Erf"),
    *("Relu", "LeakyRelu", "Elu", "Selu", "Gelu", "Swish", "HardSwish", "Mish", "Softplus", "Softsign"),
    *("Tanh", "Sigmoid", "HardSigmoid"),
)
BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "PRelu"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "And", "Or", "Xor", "Where"),
)
ELEMENTWISE = (*UNARY, *BROADCASTING)
MICROSOFT_GELUS = tuple(f"com.microsoft.{kind}Gelu" for kind in ("", "Fast", "Quick", "Bias"))
