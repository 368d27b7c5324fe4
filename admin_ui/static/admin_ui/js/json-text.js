// Edits JSON as text. Parsing it would round long numbers and reorder keys that look like numbers.
const TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s"{}[\],:]+/g;

export function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

// Returns the members of an object or array. Each has its key or index, its text, and the offset of that text.
function members(text) {
  const found = [];
  let depth = 0, key = null, start = null, end = 0;
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if ("}]".includes(token)) depth--;
    if (depth === 0 || (depth === 1 && token === ",")) {
      if (start !== null) found.push({ key: key ?? found.length, text: text.slice(start, end), start });
      start = key = null;
    } else if (depth === 1 && token === ":") {
      key = JSON.parse(text.slice(start, end));
      start = null;
    } else {
      start ??= index;
      end = index + token.length;
    }
    if ("{[".includes(token)) depth++;
  }
  return found;
}

const isJsonStartingWith = (text, bracket) => text?.trimStart().startsWith(bracket) && isJson(text);

// These two return null if the text is not a JSON object or array.
export const readObject = (text) => (isJsonStartingWith(text, "{") ? new Map(members(text).map((member) => [member.key, member.text])) : null);
export const readArray = (text) => (isJsonStartingWith(text, "[") ? members(text).map((member) => member.text) : null);

export const writeObject = (map) => `{${[...map].map(([key, text]) => `${JSON.stringify(key)}:${text}`)}}`;
export const writeArray = (texts) => `[${texts}]`;
export const readString = (text) => (text?.startsWith('"') ? JSON.parse(text) : null);
export const compact = (text) => text.match(TOKEN).join("");

export function pretty(text) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(depth)}`;
  const spaced = (token, index, tokens) => {
    if ("{[".includes(token)) {
      if ("}]".includes(tokens[index + 1])) return token; // An empty object or array stays on one line.
      depth++;
      return token + newLine();
    }
    if ("}]".includes(token)) {
      if ("{[".includes(tokens[index - 1])) return token;
      depth--;
      return newLine() + token;
    }
    if (token === ",") return token + newLine();
    return token === ":" ? ": " : token;
  };
  return text.match(TOKEN).map(spaced).join("");
}

// Returns the offset of the value at a path, or of its closest ancestor that exists.
export function offsetOf(text, path) {
  const found = path.length && isJson(text) && members(text).find(({ key }) => String(key) === path[0]);
  return found ? found.start + offsetOf(found.text, path.slice(1)) : 0;
}
