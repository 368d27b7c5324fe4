"""Compiles a program that a model wrote, or says how to mend it. It runs inside the program's worker."""

import ast
import re
from collections.abc import Iterator
from types import CodeType

from executor.sandbox.program import FILENAME, Program, Refused
from executor.sandbox.transformer import CodeMistake

# Programs may not write names of this form, so neither can be read or replaced.
RESULT = "_result_"
REACHED = "_reached_"
_FENCE = re.compile(r"^[ \t]*(```|~~~)", re.MULTILINE)
_JAVASCRIPT = re.compile(r"\s*((const|let|var|function) +[\w{\[]|//)")
_JSON_CONSTANTS = {"true": "True", "false": "False", "null": "None"}
_ENVIRONMENT_ADVICE = re.compile(r"Add .* to an environment, and choose that environment for this tool\.")
_NO_ASYNC = "Leave out async and await. tools.NAME(...) waits for the tool, and returns its result."
# The guards' advice is written for the author of a tool.
_REWORDINGS = {
    "Grant it a connection, and use context.http.": "Call a tool.",
    "Grant a connection, and use context.sql.": "Call a tool.",
    "Take what it needs as arguments.": "Call a tool.",
    "Take the content as an argument;": "Call a tool for the content;",
    "Assign it first, or make it a parameter.": "Assign it first.",
    "Add a parameter to the function.": "Write the value in the program.",
    "Return a value, or raise ToolError.": "Put the remaining steps under an if, or raise ToolError.",
    "; its output is shown in the console": "",
    "; its output goes to the audit record": "",
    " without an environment": "",
    "A tool has": "A program has",
    "Stored code": "A program",
    "stored code": "a program",
}


def compile_program(source: str) -> tuple[CodeType, int]:
    """Return the code and the line of its last statement. Raises Refused."""
    try:
        tree = ast.parse(source, FILENAME)
        if mistakes := list(_habit_mistakes(tree)):
            raise Refused(mistakes)
        mistakes, _ = Program.check(tree, f"{source}\n\ntools = None")
        if mistakes:
            raise Refused([CodeMistake(line, reworded(message)) for line, message in mistakes])
        last_line = tree.body[-1].lineno if tree.body else 1
        _keep_result(tree.body)
        _LineReporter().visit(ast.fix_missing_locations(_AsMainModule().visit(tree)))
        return compile(ast.fix_missing_locations(tree), FILENAME, "exec", dont_inherit=True), last_line
    except SyntaxError as error:
        raise Refused([_syntax_mistake(error, source)]) from None
    except RecursionError:
        message = "An expression is nested too deeply. Split it into several statements."
        raise Refused([CodeMistake(1, message)]) from None


def _syntax_mistake(error: SyntaxError, source: str) -> CodeMistake:
    line = error.lineno or 1
    text = "".join(source.split("\n")[line - 1 : line])
    message = f"{error.msg[0].upper()}{error.msg[1:].rstrip('.')}."
    if _FENCE.match(text):
        message = "Send only the Python, without the Markdown code fence around it."
    elif _JAVASCRIPT.match(text):
        message = "This looks like JavaScript. Write the program in Python."
    elif error.msg == "'return' outside function":
        message = "Leave out return. The value of the program's last expression is its result."
    elif "\\n" in text and "line continuation" in error.msg:
        message = "The code holds a backslash and an n where a line break belongs. Escape it only once."
    elif re.search(r"[(,]\s*(from|in|class|import|is|for|global|lambda|async|\w+(-\w+)+)\s*=(?!=)", text):
        message += ' Pass an argument whose name is no Python identifier as **{"name": value}.'
    return CodeMistake(line, message)


def _habit_mistakes(tree: ast.Module) -> Iterator[CodeMistake]:
    """Find what models write out of habit from other sandboxes and languages."""
    nodes = list(ast.walk(tree))
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    if tree.body and isinstance(last := tree.body[-1], ast.FunctionDef):
        message = f"The program ends by defining {last.name}, and never calls it. Add {last.name}(...) below."
        yield CodeMistake(last.lineno, message)
    for node in nodes:
        match node:
            case ast.ExceptHandler(type=ast.Attribute(value=ast.Name(id="tools"))):
                yield CodeMistake(node.lineno, "Write except ToolError. It needs no prefix or import.")
            case ast.Await() | ast.AsyncFunctionDef() | ast.AsyncFor() | ast.AsyncWith():
                yield CodeMistake(node.lineno, _NO_ASYNC)
            case ast.Import(names=[ast.alias(name="tools"), *_]) | ast.ImportFrom(module="tools"):
                yield CodeMistake(node.lineno, "Leave out this import. Just write tools.NAME(...).")
            case ast.Name(id=name) if name in _JSON_CONSTANTS and name not in bound:
                yield CodeMistake(node.lineno, f"Python spells {name} as {_JSON_CONSTANTS[name]}.")
            case ast.BinOp(left=ast.Attribute(value=ast.Name(id="tools")), op=ast.Sub()) if (
                "tools" not in bound
            ):
                yield CodeMistake(node.lineno, 'Call a tool whose name has a hyphen as tools["a-name"](...).')


class _AsMainModule(ast.NodeTransformer):
    """Makes `if __name__ == "__main__"` true. The guards know the program's classes by the module's real name."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == "__name__" and isinstance(node.ctx, ast.Load):
            return ast.copy_location(ast.Constant("__main__"), node)
        return node


def _keep_result(block: list[ast.stmt]) -> None:
    """Make the block keep the value that it ends with, in whichever of its branches."""
    target = ast.Name(RESULT, ast.Store())
    match block[-1] if block else None:
        case ast.Expr(value=value) as last:
            block[-1] = ast.copy_location(ast.Assign([target], value), last)
        case (
            ast.Assign(targets=[ast.Name(id="result")])
            | ast.AnnAssign(target=ast.Name(id="result"), value=ast.expr())
        ):
            block.append(ast.copy_location(ast.Assign([target], ast.Name("result", ast.Load())), block[-1]))
        case ast.If(body=body, orelse=otherwise):
            _keep_result(body)
            _keep_result(otherwise)
        case ast.Try(body=body, handlers=handlers, orelse=otherwise):
            for branch in (otherwise or body, *(handler.body for handler in handlers)):
                _keep_result(branch)
        case ast.Match(cases=cases):
            for case in cases:
                _keep_result(case.body)
        case ast.With(body=body):
            _keep_result(body)


class _LineReporter(ast.NodeTransformer):
    """Puts `_reached_[LINE]` before each statement. In a loop, a lookup costs far less than a call."""

    def visit(self, node: ast.AST) -> ast.AST | list[ast.AST]:
        if isinstance(node, ast.expr):
            return node
        self.generic_visit(node)
        # A docstring must stay first, and only a docstring may come before `from __future__`.
        is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not isinstance(node, ast.stmt) or is_constant or isinstance(node, ast.ImportFrom):
            return node
        report = ast.Subscript(ast.Name(REACHED, ast.Load()), ast.Constant(node.lineno), ast.Load())
        return [ast.copy_location(ast.Expr(report), node), node]


def reworded(message: str) -> str:
    if message.startswith("search_tools is not defined"):
        return "A program cannot call search_tools. Call it by itself, and then write the program."
    if undefined := re.match(r"(\w+) is not defined\. (?!Write import)", message):
        message += f" If it is a tool, write tools.{undefined[1]}(...)."
    for old, new in _REWORDINGS.items():
        message = message.replace(old, new)
    return _ENVIRONMENT_ADVICE.sub("A program has no packages. Use the standard modules, or a tool.", message)
