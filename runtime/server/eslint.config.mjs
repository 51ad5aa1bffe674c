import js from "@eslint/js";

const rules = {
  // The files share one scope, and `tsc` finds the names that are in none of them.
  "no-undef": "off",
  "no-unused-vars": ["error", { vars: "local" }],

  // These keep control flow out of expressions.
  curly: ["error", "multi-line"],
  "no-multi-assign": "error",
  "no-nested-ternary": "error",
  "no-return-assign": ["error", "always"],
  "no-sequences": ["error", { allowInParentheses: false }],
  "no-unused-expressions": "error",
};

export default [js.configs.recommended, { languageOptions: { sourceType: "script" }, rules }];
