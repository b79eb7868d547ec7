// The service worker. It serves the copy that offline.js keeps, and only when the server does not answer.

const PATIENCE_MS = 1500;
let unreachable = false; // when the page was opened; its files then come from the same copy

async function answer(request) {
  const copy = await caches.match(request, { ignoreSearch: true });
  const isPage = request.mode === "navigate";
  if (!copy) return fetch(request);
  if (unreachable && !isPage) return copy;
  const late = new Promise((resolve) => isPage && setTimeout(resolve, PATIENCE_MS));
  const reply = await Promise.race([fetch(request).catch(() => null), late]);
  const failed = !reply || reply.status >= 500;
  if (isPage) unreachable = failed;
  return failed ? copy : reply;
}

addEventListener("fetch", (event) => {
  if (!new URL(event.request.url).pathname.startsWith("/api/")) event.respondWith(answer(event.request));
});
