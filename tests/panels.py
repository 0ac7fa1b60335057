"""Helpers that drive the explorer's panels without a browser, and read their output."""

import ast
import io
import warnings

import numpy as np
from bs4 import BeautifulSoup
from PIL import Image

import phmm_helpers as ph


def set_controls(panel, /, **values):
    for name, value in values.items():
        panel.controls[name].value = value
    return panel


def get_text(widget):
    return BeautifulSoup(widget.value, "html.parser").get_text()


def get_banner_class(panel):
    return BeautifulSoup(panel.message.value, "html.parser").div["class"][-1]


def decode_png(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def run_displayed_code(panel):
    """Execute the displayed code, assert that its image matches, and return its variables."""
    tree, namespace = ast.parse(get_text(panel.code_listing)), {}
    imports = {ast.unparse(node) for node in ast.walk(tree) if "Import" in type(node).__name__}
    assert imports <= {"import phmm_helpers as ph", "import numpy as np"}
    attribute_names = [node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    assert not any(name.startswith("_") for name in attribute_names)
    *statements, plot_call = map(ast.unparse, tree.body)
    with warnings.catch_warnings(action="ignore", category=ph.ConvergenceWarning):
        exec("\n".join(statements), namespace)
        figure = eval(plot_call, namespace)
    np.testing.assert_array_equal(decode_png(figure.render_png()), decode_png(panel.image.value))
    return namespace
