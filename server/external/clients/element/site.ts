// Bundles Element from its npm package, and does for it what its own webpack config would.

import { cp, mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";

import { type BuildOptions, build, type Plugin } from "esbuild";

import { styles } from "./styles.ts";

const APP = join(import.meta.dirname, "app");
const PACKAGES = join(APP, "node_modules");
const ELEMENT = join(PACKAGES, "matrix-react-sdk");
const THEME = join(ELEMENT, "res/themes/light/css/light.pcss");
const WORKERS = ["blurhash.worker.ts", "indexeddb.worker.ts", "playback.worker.ts"];

const INDEX = `<!doctype html>
<html style="height: 100%">
<meta charset="utf-8">
<meta name="theme-color">
<link rel="stylesheet" data-mx-theme="light" href="light.css">
<body style="height: 100%; margin: 0">
<div id="matrixchat" style="height: 100%"></div>
<script type="module" src="page.js"></script>`;

/** An SVG file gives its URL, and a component that draws it. */
function icon(svg: string): string {
  const [, attributes = "", __html] = svg.match(/<svg([^>]*)>(.*)<\/svg>/s) ?? [];
  const pairs = [...attributes.matchAll(/ (width|height|viewBox|fill)="(.*?)"/g)].map((match) => match.slice(1));
  const own = JSON.stringify({ ...Object.fromEntries(pairs), dangerouslySetInnerHTML: { __html } });
  return `import { createElement } from "react";
    export const Icon = (props) => createElement("svg", { ...${own}, ...props });
    export default ${JSON.stringify(`data:image/svg+xml;base64,${Buffer.from(svg).toString("base64")}`)};`;
}

const scripts: Plugin = {
  name: "scripts",
  setup(bundle) {
    // Voice messages, the export of chats and the hashed name of the list of languages are left out.
    const absent = /\/RecorderWorklet$|^opus-recorder\/.*Worker|^!!raw-loader!|^\$webapp\//;
    bundle.onResolve({ filter: absent }, ({ path }) => ({ path, namespace: "absent" }));
    bundle.onLoad({ filter: /./, namespace: "absent" }, () => ({ contents: "export default undefined" }));
    bundle.onLoad({ filter: /\.svg$/ }, async ({ path }) => ({ contents: icon(await readFile(path, "utf8")) }));
  },
};

const sheets: Plugin = {
  name: "sheets",
  setup(bundle) {
    bundle.onLoad({ filter: /\.pcss$/ }, async ({ path }) => ({ contents: await styles(path), loader: "css" }));
  },
};

export async function buildSite(outdir: string): Promise<void> {
  const assets = ["png", "jpg", "gif", "svg", "woff", "woff2", "ttf", "wasm"];
  const common: BuildOptions = {
    outdir,
    bundle: true,
    entryNames: "[name]",
    loader: Object.fromEntries(assets.map((extension) => [`.${extension}`, "file"])),
    logLevel: "error",
  };
  const code: BuildOptions = {
    ...common,
    plugins: [scripts],
    alias: {
      element: join(ELEMENT, "src"),
      "element/react": join(PACKAGES, "react"),
      "element/react-dom": join(PACKAGES, "react-dom"),
    },
    define: { global: "globalThis", "process.env.NODE_ENV": '"production"' },
    inject: [join(APP, "buffer.ts")],
    banner: {
      js: "globalThis.process = { env: {}, nextTick: (call, ...rest) => queueMicrotask(() => call(...rest)) };",
    },
    tsconfigRaw: { compilerOptions: { experimentalDecorators: true, useDefineForClassFields: true } },
  };
  const workers = WORKERS.map((name) => ({ in: join(ELEMENT, "src/workers", name), out: name.replace(".ts", "") }));
  await mkdir(join(outdir, "i18n"), { recursive: true });
  await Promise.all([
    build({ ...code, entryPoints: [join(APP, "page.ts")], format: "esm" }),
    build({ ...code, entryPoints: workers, outExtension: { ".js": ".ts" } }),
    build({ ...common, entryPoints: [join(APP, "service-worker.ts")] }),
    build({ ...common, entryPoints: [THEME], plugins: [sheets] }),
    cp(join(ELEMENT, "src/i18n/strings/en_EN.json"), join(outdir, "i18n/en.json")),
    writeFile(join(outdir, "i18n/languages.json"), JSON.stringify({ en: "en.json" })),
    writeFile(join(outdir, "index.html"), INDEX),
  ]);
}
