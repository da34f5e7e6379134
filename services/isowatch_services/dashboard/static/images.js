// What the viewer and the cine share.

export async function ask(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(60000) });
  if (response.redirected) throw new Error("Your sign-in has ended. Reload the page.");
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? "The node could not give this image.");
  return answer;
}

export function decode(base64) {
  if (!base64) return null;
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return createImageBitmap(new Blob([bytes]));
}

// One run of `step` at a time. Calls meanwhile make one more, so a fast scroll builds no queue.
export function latestOnly(step) {
  let running = null;
  let again = false;
  return () => {
    again = true;
    running ??= (async () => {
      try {
        while (again) {
          again = false;
          await step();
        }
      } finally {
        running = null;
      }
    })();
    return running;
  };
}

// Points are (across, down), from 0 to 1 over the canvas.
export function stroke(context, points, colour, dashes = []) {
  const { width, height, clientWidth } = context.canvas;
  context.beginPath();
  for (const [across, down] of points) context.lineTo(across * width, down * height);
  context.strokeStyle = colour;
  context.lineWidth = (1.5 * width) / (clientWidth || width);
  context.setLineDash(dashes.map((length) => length * context.lineWidth));
  context.stroke();
}

export function say(part, words) {
  const status = part.querySelector(".status");
  status.textContent = words;
  status.hidden = !words;
}
