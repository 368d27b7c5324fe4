// Bundles each library from its package, and gathers the licences of all that went in.
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const BUNDLES = {
  "../admin_ui/static/admin_ui/vendor": {
    codemirror: "./codemirror.js",
    htmx: "htmx.org/dist/htmx.esm.js",
    uplot: "uplot/dist/uPlot.esm.js",
    "uplot-style": "uplot/dist/uPlot.min.css",
  },
  "../tests/vendor": { axe: "axe-core/axe.min.js" },
};

function notice(name) {
  const read = (file) => readFileSync(`node_modules/${name}/${file}`, "utf8");
  const further = name === "axe-core" ? read("LICENSE-3RD-PARTY.txt") : "";
  return `## ${name} ${JSON.parse(read("package.json")).version}\n\n${read("LICENSE").trim()}\n${further}`;
}

for (const [outdir, entryPoints] of Object.entries(BUNDLES)) {
  rmSync(outdir, { recursive: true, force: true });
  const format = "axe" in entryPoints ? "iife" : "esm";
  const { metafile } = await build({ entryPoints, outdir, format, bundle: true, minify: true, metafile: true });
  const packages = Object.keys(metafile.inputs).flatMap((path) => path.match(/node_modules\/((?:@[^/]+\/)?[^/]+)/)?.[1] ?? []);
  writeFileSync(`${outdir}/LICENSES.txt`, [...new Set(packages)].sort().map(notice).join("\n"));
}
