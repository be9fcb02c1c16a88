// Starts the whole Hydrogen app in a page. The npm package has its parts, but no entry point.

// @ts-expect-error: the package has no types.
import { createNavigation, createRouter, FeatureSet, Platform, RootViewModel } from "hydrogen-view-sdk";

const platform = new Platform({
  container: document.body,
  configURL: "config.json",
  assetPaths: {
    downloadSandbox: "download-sandbox.html",
    worker: "main.js",
    serviceWorker: "sw.js",
    olm: { wasm: "olm.wasm", wasmBundle: "olm.js", legacyBundle: "olm_legacy.js" },
  },
});
await platform.init();
const navigation = createNavigation();
platform.setNavigation(navigation);
const urlRouter = createRouter({ navigation, history: platform.history });
urlRouter.attach();
const features = await FeatureSet.load(platform.settingsStorage);
const root = new RootViewModel({ platform, urlRouter, navigation, features });
await root.load();
platform.createAndMountRootView(root);
