"""Checks and rewrites stored code at compile time. It extends RestrictedPython to accept ordinary Python.

Only attributes lead from a value into the interpreter, so only they are guarded. Items, iteration, unpacking
and calls run as written. Syntax that neither this transformer nor its parent lists is refused.
"""

import ast
import copy
import dataclasses
import typing
from typing import Any, NamedTuple

from RestrictedPython.transformer import RestrictingNodeTransformer, copy_locations

from executor.sandbox import names
from executor.sandbox.modules import MODULES, has_member, missing_member_message, missing_module_message

_NO_ASYNC = "Stored code cannot be async. Write a plain def, and leave out await."
_NO_TYPE_PARAMETERS = "Type parameters are not available in stored code. Use typing.TypeVar."
_REFUSED_SYNTAX = {
    **dict.fromkeys(("AsyncFunctionDef", "Await", "AsyncFor", "AsyncWith"), _NO_ASYNC),
    **dict.fromkeys(("TypeVar", "ParamSpec", "TypeVarTuple"), _NO_TYPE_PARAMETERS),
    "TryStar": "except* is not available in stored code. Write a plain except.",
    "TypeAlias": "The type statement is not available in stored code. Write Name = ... instead.",
}


DATACLASS_MARKERS = {
    "ClassVar": typing.ClassVar,
    "InitVar": dataclasses.InitVar,
    "KW_ONLY": dataclasses.KW_ONLY,
}


class CodeMistake(NamedTuple):
    line: int
    message: str


class _UnqualifyMarkers(ast.NodeTransformer):
    """Rewrites `typing.ClassVar` and the like as a bare `ClassVar`.

    In an annotation that is text, dataclasses recognises the first form only on the real `typing` module.
    """

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr in DATACLASS_MARKERS:
            return ast.copy_location(ast.Name(node.attr, ast.Load()), node)
        return node


class GuardingTransformer(RestrictingNodeTransformer):
    """Routes each use of an attribute through a guard, and collects what is not allowed in `mistakes`."""

    def __init__(self) -> None:
        super().__init__()
        self.mistakes: list[CodeMistake] = []
        self.imported: set[str] = set()
        self.postpones_annotations = False

    def error(self, node: ast.AST, info: str) -> None:
        self.mistakes.append(CodeMistake(getattr(node, "lineno", 1), info))

    def not_allowed(self, node: ast.AST) -> None:
        node_type = type(node).__name__
        self.error(
            node, _REFUSED_SYNTAX.get(node_type, f"{node_type} syntax is not available in stored code.")
        )

    def check_name(self, node: Any, name: str | None, allow_magic_methods: bool = False) -> None:
        if name and names.is_reserved(name) and name not in names.ASSIGNABLE:
            self.error(node, names.refusal_message(name))

    def visit_unguarded(self, node: Any) -> Any:
        return self.node_contents_visit(node)

    guard_iter = visit_Subscript = visit_Call = visit_With = visit_Module = visit_unguarded
    visit_Assign = visit_AugAssign = visit_Nonlocal = visit_unguarded
    visit_Match = visit_match_case = visit_MatchSingleton = visit_MatchSequence = visit_MatchOr = (
        visit_unguarded
    )

    def keep_postponed_annotation(self, node: ast.AnnAssign | ast.arg) -> ast.AST:
        """Check a postponed annotation, but leave it unguarded. It only becomes text, in which dataclasses
        looks for ClassVar.
        """
        original = copy.deepcopy(node.annotation)
        self.node_contents_visit(node)
        if self.postpones_annotations and original:
            node.annotation = _UnqualifyMarkers().visit(original)
        return node

    visit_AnnAssign = visit_arg = keep_postponed_annotation

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if not (isinstance(node.ctx, ast.Load) and node.id in ("__name__", "__doc__")):
            self.check_name(node, node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        reading = isinstance(node.ctx, ast.Load)
        if reading and node.attr == "__setattr__" and ast.unparse(node.value) == "object":
            pass  # The run-time guard returns a checked version of it.
        elif names.is_hidden_attribute(node.attr) or (not reading and names.is_reserved(node.attr)):
            self.error(node, names.refusal_message(node.attr))
        self.node_contents_visit(node)
        if reading:
            guarded = ast.Call(ast.Name("_getattr_", ast.Load()), [node.value, ast.Constant(node.attr)], [])
            copy_locations(guarded, node)
            return guarded
        target = ast.Call(ast.Name("_write_", ast.Load()), [node.value], [])
        copy_locations(target, node)
        node.value = target
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self.check_name(node, node.name)
        if any(keyword.arg == "metaclass" for keyword in node.keywords):
            self.error(
                node, "Metaclasses are not available in stored code. Use a base class, such as abc.ABC."
            )
        return self.node_contents_visit(node)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        if node.is_async:
            self.error(node.target, _NO_ASYNC)
        return self.node_contents_visit(node)

    def visit_Import(self, node: ast.Import) -> ast.AST:
        for alias in node.names:
            self.check_module(node, alias.name)
            self.check_name(node, alias.asname)
        return self.check_not_lazy(node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        module = "." * node.level + (node.module or "")
        self.postpones_annotations |= module == "__future__"
        if self.check_module(node, module):
            for alias in node.names:
                if alias.name == "*":
                    self.error(node, f"Name what you import: from {module} import a, b.")
                elif not has_member(module, alias.name):
                    self.error(alias, missing_member_message(module, alias.name))
                self.check_name(node, alias.asname)
        return self.check_not_lazy(node)

    def check_module(self, node: ast.AST, module: str) -> bool:
        self.imported.add(module)
        if module not in MODULES:
            self.error(node, missing_module_message(module))
        return module in MODULES

    def check_not_lazy(self, node: ast.AST) -> ast.AST:
        if getattr(node, "is_lazy", False):
            self.error(node, "Lazy imports are not available in stored code. Write a plain import.")
        return node

    def check_pattern_attribute(self, node: ast.AST, name: str) -> None:
        """A `case` pattern cannot hold a call to the guard, so it may read only attributes that need no guard."""
        if name[0] == "_" or names.is_hidden_attribute(name) or name in ("format", "format_map", "obj"):
            self.error(node, f"A pattern cannot read {name}. Test it in a guard: case x if x.{name} == ...")

    def check_pattern_value(self, value: ast.AST) -> None:
        for node in ast.walk(value):
            if isinstance(node, ast.Attribute):
                self.check_pattern_attribute(node, node.attr)
            elif isinstance(node, ast.Name):
                self.check_name(node, node.id)

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        self.check_pattern_value(node.value)
        return node

    def visit_MatchMapping(self, node: ast.MatchMapping) -> ast.AST:
        self.check_name(node, node.rest)
        for key in node.keys:
            self.check_pattern_value(key)
        node.patterns = [self.visit(pattern) for pattern in node.patterns]
        return node

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.AST:
        self.check_pattern_value(node.cls)
        for name in node.kwd_attrs:
            self.check_pattern_attribute(node, name)
        node.patterns = [self.visit(pattern) for pattern in node.patterns]
        node.kwd_patterns = [self.visit(pattern) for pattern in node.kwd_patterns]
        return node

    def visit_MatchAs(self, node: ast.MatchAs | ast.MatchStar) -> ast.AST:
        self.check_name(node, node.name)
        return self.node_contents_visit(node)

    visit_MatchStar = visit_MatchAs
