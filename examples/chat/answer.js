import { Template } from "@huggingface/jinja";
import { Tokenizer } from "@huggingface/tokenizers";

/** Returns a function that takes the messages so far, and yields the assistant's answer as it grows. */
export function answerer(session) {
  const tokenizer = new Tokenizer(JSON.parse(session.metadata["intarsia.tokenizer"]), { clean_up_tokenization_spaces: false });
  const { chat_template, special_tokens, stop_tokens } = JSON.parse(session.metadata["intarsia.text"]);
  if (!chat_template) throw new Error("The model has no chat template. Compile one that was tuned to follow instructions.");
  const template = new Template(chat_template);
  const cached = [];

  async function next(ids) {
    const { logits } = await session.run({ input_ids: { data: BigInt64Array.from(ids, BigInt), shape: [1, ids.length] } });
    cached.push(...ids);
    return logits.data.reduce((best, score, id, all) => (score > all[best] ? id : best), 0);
  }

  return async function* (messages) {
    const prompt = template.render({ ...special_tokens, messages, add_generation_prompt: true });
    const { ids } = tokenizer.encode(prompt, { add_special_tokens: false });
    // The cache keeps the part of the conversation that it already holds. The last token is fed for its logits.
    cached.length = ids.findIndex((id, i) => id !== cached[i] || i === ids.length - 1);
    session.rewind(cached.length);
    const answer = [];
    for (let id = await next(ids.slice(cached.length)); !stop_tokens.includes(id); id = await next([id])) {
      answer.push(id);
      yield { text: tokenizer.decode(answer, { skip_special_tokens: true }), tokens: answer.length };
    }
  };
}
