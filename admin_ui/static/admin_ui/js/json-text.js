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

// The members of an object or array, each with its key or index, its text, and where that starts.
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

const begins = (text, bracket) => text?.trimStart().startsWith(bracket) && isJson(text);

// These two give null for any other text.
export const readObject = (text) => (begins(text, "{") ? new Map(members(text).map((each) => [each.key, each.text])) : null);
export const readArray = (text) => (begins(text, "[") ? members(text).map((each) => each.text) : null);

export const writeObject = (map) => `{${[...map].map(([key, text]) => `${JSON.stringify(key)}:${text}`)}}`;
export const writeArray = (texts) => `[${texts}]`;
export const readString = (text) => (text?.startsWith('"') ? JSON.parse(text) : null);
export const compact = (text) => text.match(TOKEN).join("");

export function pretty(text) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(depth)}`;
  const spaced = (token, index, tokens) => {
    if ("{[".includes(token)) return "}]".includes(tokens[index + 1]) ? token : (depth++, token + newLine());
    if ("}]".includes(token)) return "{[".includes(tokens[index - 1]) ? token : (depth--, newLine() + token);
    return token === "," ? token + newLine() : token === ":" ? ": " : token;
  };
  return text.match(TOKEN).map(spaced).join("");
}

// Where the deepest part of a path that exists begins.
export function offsetOf(text, path) {
  const found = path.length && isJson(text) && members(text).find(({ key }) => String(key) === path[0]);
  return found ? found.start + offsetOf(found.text, path.slice(1)) : 0;
}
