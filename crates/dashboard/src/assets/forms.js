// What forms do beyond what a browser does by itself.

on("keydown", ".action *", ({ key, target }) => {
  if (key !== "Escape") return;
  target.closest(".action").open = false;
  target.closest(".action").firstChild.focus();
});

on("click", "#back", () => history.back());

on("change", "#access-file", async ({ target: { files, form } }) => {
  if (!files.length) return;
  form.elements.token.value = await files[0].slice(0, 20_000).text();
  form.requestSubmit();
});

// A double click must not send a form twice.
const sent = new Set();
on("submit", "form[method=post]", (event) => (sent.has(event.target) ? event.preventDefault() : sent.add(event.target)));
on("submit", "form[method=post]", (event) => setTimeout(() => sent.delete(event.target), FETCH_TIMEOUT_MS));
addEventListener("pageshow", () => sent.clear());

// Loading the page again must not send a refused form again.
if (document.querySelector("[data-live] [data-kept]")) history.replaceState(null, "", location.href);
