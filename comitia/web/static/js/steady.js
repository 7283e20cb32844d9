// Keeps a press from landing on a button that was not there when the person aimed.
// A button among `.actions` ignores the pointer for a moment after it appears, moves or changes its words.

const MOMENT_MILLISECONDS = 500;
const NOTICEABLE_PIXELS = 12;
const seen = new WeakMap();

function watch(button) {
  const { top, left } = button.getBoundingClientRect();
  const now = { top: top + scrollY + (button.closest("main")?.scrollTop ?? 0), left, words: button.textContent };
  const last = seen.get(button);
  if (last?.words === now.words && Math.hypot(now.top - last.top, now.left - last.left) < NOTICEABLE_PIXELS) return;
  clearTimeout(last?.timer);
  button.setAttribute("aria-disabled", "true");
  seen.set(button, { ...now, timer: setTimeout(() => button.removeAttribute("aria-disabled"), MOMENT_MILLISECONDS) });
}

function ignore(event) {
  event.preventDefault();
  event.stopPropagation();
}

export function steadyButtons(root) {
  new MutationObserver(() => root.querySelectorAll(".actions button").forEach(watch))
    .observe(root, { childList: true, characterData: true, subtree: true });
  // `detail` counts the clicks of a double click, and is 0 for a key.
  root.addEventListener("click", (event) => {
    const button = event.target.closest(".actions button");
    if (button && (event.detail > 1 || (event.detail && button.hasAttribute("aria-disabled")))) ignore(event);
  }, true);
  root.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter" && !event.target.matches("textarea")) ignore(event);
  }, true);
}
