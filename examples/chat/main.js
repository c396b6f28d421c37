import { load } from "intarsia";
import { answerer } from "./answer.js";

const [log, form, status] = ["log", "ask", "status"].map((id) => document.getElementById(id));
const messages = [];
const show = (className, textContent) => log.appendChild(Object.assign(document.createElement("p"), { className, textContent }));
const complain = (error) => (status.textContent = error.message);

/** Kernels run on the page's own thread, which must be let go between tokens so that it can paint. */
const breathe = () => new Promise((resume) => setTimeout(resume));

async function ask(answer, question) {
  show("user", question);
  const asked = { role: "user", content: question };
  const reply = show("assistant", "");
  let began;
  await breathe();
  for await (const { text, tokens } of answer([...messages, asked])) {
    reply.textContent = text;
    if (began) status.textContent = `${((1000 * (tokens - 1)) / (performance.now() - began)).toFixed(1)} tokens a second`;
    began ??= performance.now();
    await breathe();
  }
  messages.push(asked, { role: "assistant", content: reply.textContent });
}

try {
  const answer = answerer(await load("model.inta"));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    form.question.disabled = true;
    await ask(answer, form.question.value).then(() => form.reset(), complain);
    form.question.disabled = false;
    form.question.focus();
  });
  status.textContent = "";
  form.question.disabled = false;
  form.question.focus();
} catch (error) {
  complain(error);
}
