import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";

const HTML_MESSAGE = "Set text with textContent or append, so that it is never parsed as HTML.";

export default defineConfig(js.configs.recommended, {
  files: ["web/**/*.js"],
  languageOptions: { globals: globals.browser },
  rules: {
    eqeqeq: ["error", "smart"],
    "no-eval": "error",
    "no-shadow": "error",
    "prefer-const": "error",
    "no-restricted-syntax": [
      "error",
      { selector: "Identifier[name=/^(innerHTML|outerHTML|insertAdjacentHTML)$/]", message: HTML_MESSAGE },
      {
        selector: "AssignmentExpression > MemberExpression.left[object.name=/^(api|app)$/]",
        message: "Use an extension hook or an event, and replace nothing in the frontend.",
      },
      {
        selector: "AssignmentExpression > MemberExpression.left[property.name=/^on[A-Z]/][object.name='node']",
        message: "Use an extension hook, and replace none of a node's methods.",
      },
    ],
  },
});
