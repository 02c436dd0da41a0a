"""Small ONNX graphs, built by hand."""

from itertools import pairwise

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def tensor(name, shape, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def save_graph(path, nodes, inputs, outputs, weights=None, **options):
    constants = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path, **options)
    return path


def save_one_node(path, operator, shape, element=TensorProto.FLOAT, **attributes):
    node = helper.make_node(operator, ["x"], ["y"], **attributes)
    return save_graph(path, [node], [tensor("x", shape, element)], [tensor("y", None, element)])


def save_perceptron(path, widths, **options):
    """Dense layers with seeded weights, ReLU between them and softmax after."""
    random = np.random.default_rng(0)
    nodes, weights, flowing = [], {}, "x"
    for layer, (fan_in, fan_out) in enumerate(pairwise(widths)):
        weights[f"w{layer}"] = random.normal(0, fan_in**-0.5, (fan_in, fan_out)).astype("f4")
        weights[f"b{layer}"] = random.normal(0, 0.1, fan_out).astype("f4")
        if layer:
            nodes.append(helper.make_node("Relu", [flowing], [flowing := f"active{layer}"]))
        terms = [flowing, f"w{layer}", f"b{layer}"]
        nodes.append(helper.make_node("Gemm", terms, [flowing := f"sum{layer}"]))
    nodes.append(helper.make_node("Softmax", [flowing], ["y"]))
    ends = [tensor("x", ["n", widths[0]])], [tensor("y", ["n", widths[-1]])]
    return save_graph(path, nodes, *ends, weights, **options)
