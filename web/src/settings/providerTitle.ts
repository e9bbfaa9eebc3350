const TITLES = new Map([
  ["anthropic", "Anthropic"],
  ["openai", "OpenAI"],
  ["gemini", "Google Gemini"],
  ["deepseek", "DeepSeek"],
  ["openrouter", "OpenRouter"],
  ["xai", "xAI"],
  ["mistral", "Mistral"],
  ["groq", "Groq"],
  ["ollama", "Ollama"],
  ["lmstudio", "LM Studio"],
  ["vllm", "vLLM"],
]);

/** A preset's name as its makers write it. Any other provider keeps the name that its user gave it. */
export function providerTitle(name: string): string {
  return TITLES.get(name) ?? name;
}
