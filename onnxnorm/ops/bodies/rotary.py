"""Rotary."""

from .builder import Body
from .call import Invocation, Outcomes


def rotary(body: Body, call: Invocation) -> Outcomes:
    x = call.inputs["X"]
    x = body.Transpose(x, perm=[0, 2, 1, 3]) if call.attributes["transposed"] else x
    pairs = body.Reshape(x, [-1, 2]) if call.attributes["interleaved"] else x
    first, second = body.split(pairs)
    turned = body.Concat(body.Neg(second), first, axis=3 if pairs is x else 1)
    turned = turned if pairs is x else body.reshape(turned, body.Shape(x))
    return {"Y": body.Add(body.Mul(x, call.inputs["Cos"]), body.Mul(turned, call.inputs["Sin"]))}
