// Shows CodeMirror in place of a textarea. The hidden textarea still holds the text that the form sends.
import * as cm from "../vendor/codemirror.js";
import { offsetOf } from "./json-text.js";
import { namesLike } from "./suggestions.js";

const views = new Map();
const nonce = document.querySelector("script[nonce]").nonce;

// When Chrome replaces a selection itself, it adds an inline style, which the content security policy refuses.
function typeOverSelection({ inputType, data }, view) {
  const { from, to } = view.state.selection.main;
  if (inputType !== "insertText" || !data || from === to || view.state.readOnly) return false;
  const typing = () => view.state.update(view.state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true });
  if (!view.state.facet(cm.EditorView.inputHandler).some((handle) => handle(view, from, to, data, typing))) view.dispatch(typing());
  return true;
}

// A tool is named in a step's "tool", and a role is a key. Each pattern ends with as much of the name as is typed.
const BEFORE_CURSOR = { tool: /"tool"\s*:\s*"([\w-]*)$/, role: /[{,]\s*"([\w-]*)$/ };

const completeNames = (source) => async ({ state, pos }) => {
  const [, typed] = state.sliceDoc(Math.max(0, pos - 200), pos).match(BEFORE_CURSOR[source]) ?? [];
  return typed === undefined ? null : { from: pos - typed.length, options: (await namesLike(source, typed)).map((label) => ({ label })) };
};

export function attachCodeMirror(area) {
  const { language, suggests } = area.dataset;
  const label = area.labels[0];
  label.id = `${area.id}-label`;
  label.removeAttribute("for");
  const copyToTextarea = ({ docChanged, state }) => {
    if (!docChanged) return;
    area.value = state.doc.toString();
    area.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const extensions = [
    cm[language](),
    cm.syntaxHighlighting(cm.classHighlighter),
    cm.indentUnit.of(language === "python" ? "    " : "  "),
    [cm.lineNumbers(), cm.lintGutter(), cm.history(), cm.indentOnInput(), cm.bracketMatching(), cm.closeBrackets()],
    [cm.highlightSpecialChars(), cm.bidiIsolates({ alwaysIsolate: true }), cm.EditorView.lineWrapping],
    suggests ? cm.autocompletion({ override: [completeNames(suggests)], icons: false }) : [],
    area.placeholder ? cm.placeholder(area.placeholder) : [],
    // Ctrl+Enter belongs to the console. Tab indents only in Python, where Escape and then Tab leaves the field.
    cm.keymap.of([
      { key: "Mod-Enter", run: () => true },
      ...[cm.closeBracketsKeymap, cm.defaultKeymap, cm.historyKeymap, cm.searchKeymap].flat(),
      ...(language === "python" ? [cm.indentWithTab] : []),
    ]),
    cm.EditorState.readOnly.of(area.disabled),
    cm.EditorView.cspNonce.of(nonce),
    cm.EditorView.contentAttributes.of({ "aria-labelledby": label.id, tabindex: "0" }),
    cm.EditorView.domEventHandlers({ beforeinput: typeOverSelection }),
    cm.EditorView.updateListener.of(copyToTextarea),
  ];
  const view = new cm.EditorView({ doc: area.value, extensions });
  area.hidden = true;
  area.after(view.dom);
  label.addEventListener("click", () => view.focus());
  views.set(area, view);
}

export function setText(area, text) {
  const view = views.get(area);
  view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert: text } });
}

// Underlines each mistake at its line number or, if it has none, at its path within the field's JSON.
export function markMistakes(area, mistakes) {
  const view = views.get(area);
  if (!view) return;
  const { doc } = view.state;
  const diagnostics = mistakes.map(({ line, path = "", message }) => {
    const innerPath = path.slice(area.name.length).match(/[^.[\]]+/g) ?? [];
    const { from, to, text } = line ? doc.line(Math.min(line, doc.lines)) : doc.lineAt(offsetOf(area.value, innerPath));
    return { from: from + text.length - text.trimStart().length, to, message, severity: "error" };
  });
  view.dispatch(cm.setDiagnostics(view.state, diagnostics));
}

export function goToLine(area, line) {
  const view = views.get(area);
  view.dispatch({ selection: { anchor: view.state.doc.line(Math.min(line, view.state.doc.lines)).to }, scrollIntoView: true });
  view.focus();
}
