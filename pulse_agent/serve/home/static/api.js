// Talking to the server. The token arrives in the link's fragment, which a browser never sends anywhere.

export async function api(method, path, body) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(`/api/${path}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("Pulse is not answering. Start it again with `pulse home`.");
  });
  if (response.status === 401) throw new Error("Open the link that `pulse home` printed in your terminal.");
  const answer = await response.json().catch(() => ({ error: `Pulse could not answer (${response.status}).` }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export async function takeToken() {
  const [, given] = location.hash.match(/^#token=([\w-]+)$/) ?? [];
  if (!given) return;
  history.replaceState(null, "", "/");
  sessionStorage.setItem("token", given);
  sessionStorage.setItem("token", (await api("POST", "session")).token);
}
