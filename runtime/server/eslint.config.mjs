import js from "@eslint/js";

// The files share one scope, and `tsc` finds the names that are in none of them.
const rules = { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] };

export default [js.configs.recommended, { languageOptions: { sourceType: "script" }, rules }];
