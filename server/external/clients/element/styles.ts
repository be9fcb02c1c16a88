// Turns Element's light theme from PostCSS into CSS.

import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";

import postcss from "postcss";
import mixins from "postcss-mixins";
import nested from "postcss-nested";
import scss from "postcss-scss";
import variables from "postcss-simple-vars";

/** Variables and mixins cross files, so the theme's own files become one. Those of packages are left to the bundler. */
function inlined(file: string): string {
  return readFileSync(file, "utf8").replaceAll(/^@import "(.+\.pcss)";/gm, (_, path) =>
    inlined(join(dirname(file), path)),
  );
}

export async function styles(theme: string): Promise<string> {
  const { root } = await postcss(mixins(), variables(), nested()).process(inlined(theme), {
    from: theme,
    syntax: scss,
  });
  root.prepend(root.nodes.filter((node) => node.type === "atrule" && node.name === "import"));
  return root.toString();
}
