"""Score mutations: zero-shot with a language model, or by the change in a fine-tuned model's prediction."""
