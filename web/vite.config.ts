import { defineConfig } from "vite";

// The Host serves exactly three files: public/index.html, app.js and app.css.
export default defineConfig({
  build: {
    emptyOutDir: true,
    cssCodeSplit: false,
    modulePreload: false,
    reportCompressedSize: false,
    chunkSizeWarningLimit: 2000,
    rolldownOptions: {
      input: "src/main.tsx",
      output: { entryFileNames: "app.js", assetFileNames: "app[extname]", codeSplitting: false },
      checks: { moduleLevelDirective: false },
    },
  },
});
