//! The providers that need no configuration.

use rutter_core::Protocol::{self, Anthropic, Gemini, OpenAiChat, OpenAiResponses};

pub(crate) struct Preset {
    pub name: &'static str,
    pub protocol: Protocol,
    pub base_url: &'static str,
    pub key_variables: &'static [&'static str],
    /// A hosted provider has one and needs a key. A local server has whatever its user gave it.
    pub default_model: Option<&'static str>,
}

const fn hosted(
    name: &'static str,
    protocol: Protocol,
    base_url: &'static str,
    key_variables: &'static [&'static str],
    default_model: &'static str,
) -> Preset {
    Preset { name, protocol, base_url, key_variables, default_model: Some(default_model) }
}

const fn local(name: &'static str, base_url: &'static str, key_variables: &'static [&'static str]) -> Preset {
    Preset { name, protocol: OpenAiChat, base_url, key_variables, default_model: None }
}

/// When no model is named, the first of these that has a key is used.
pub(crate) const PRESETS: &[Preset] = &[
    hosted("anthropic", Anthropic, "https://api.anthropic.com/v1", &["ANTHROPIC_API_KEY"], "claude-opus-5-5"),
    hosted("openai", OpenAiResponses, "https://api.openai.com/v1", &["OPENAI_API_KEY"], "gpt-6.2-sol"),
    hosted(
        "gemini",
        Gemini,
        "https://generativelanguage.googleapis.com/v1beta",
        &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        "gemini-3.8-flash",
    ),
    hosted("deepseek", OpenAiChat, "https://api.deepseek.com/v1", &["DEEPSEEK_API_KEY"], "deepseek-flash"),
    hosted(
        "openrouter",
        OpenAiChat,
        "https://openrouter.ai/api/v1",
        &["OPENROUTER_API_KEY"],
        "anthropic/claude-opus-5.5",
    ),
    hosted("xai", OpenAiChat, "https://api.x.ai/v1", &["XAI_API_KEY"], "grok-4.7"),
    hosted("mistral", OpenAiChat, "https://api.mistral.ai/v1", &["MISTRAL_API_KEY"], "mistral-medium-latest"),
    hosted("groq", OpenAiChat, "https://api.groq.com/openai/v1", &["GROQ_API_KEY"], "openai/gpt-oss-120b"),
    local("ollama", "http://127.0.0.1:11434/v1", &[]),
    local("llama.cpp", "http://127.0.0.1:8080/v1", &["LLAMA_API_KEY"]),
    local("lmstudio", "http://127.0.0.1:1234/v1", &["LM_API_TOKEN"]),
    local("vllm", "http://127.0.0.1:8000/v1", &["VLLM_API_KEY"]),
];
