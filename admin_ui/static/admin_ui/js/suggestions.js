// Suggests the names of tools, callers, roles and connections. A page holds only the first, so the rest are fetched.
export async function namesLike(sources, text) {
  const response = await fetch(`/suggestions?${new URLSearchParams({ of: sources, q: text })}`, { redirect: "error" }).catch(() => null);
  return response?.ok ? (await response.json()).names : [];
}

document.addEventListener("input", async ({ target: input }) => {
  const sources = input.list?.dataset.sources;
  if (!sources) return;
  const { value } = input;
  // In a list of names only the last is completed, but an option replaces the whole text.
  const [earlier] = "many" in input.dataset ? value.match(/^(.*,\s*)?/) : [""];
  const names = await namesLike(sources, value.slice(earlier.length));
  if (input.value === value) input.list.replaceChildren(...names.map((name) => Object.assign(document.createElement("option"), { value: earlier + name })));
});
