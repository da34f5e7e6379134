// The projections as a film, with the domes drawn and the breathing trace's cursor in step.
import { ask, decode, latestOnly, say, stroke } from "./images.js";

const FRAME_MS = 70;

function start(part) {
  const canvas = part.querySelector("canvas");
  const slider = part.querySelector("input");
  const button = part.querySelector("button");
  const cursor = part.querySelector(".trace i");
  let playing = 0; // the number of the run that may go on

  const draw = (frame, image) => {
    Object.assign(canvas, { width: image.width, height: image.height });
    const context = canvas.getContext("2d");
    context.drawImage(image, 0, 0);
    Object.assign(context, { shadowColor: "#000", shadowBlur: 4 }); // for a line over white
    for (const dome of frame.domes) {
      stroke(context, dome.points, dome.colour, dome.predicted ? [3, 3] : []);
      context.fillStyle = dome.colour;
      context.font = `bold ${Math.round(image.width / 28)}px system-ui`;
      context.textAlign = "center";
      context.fillText(dome.name, dome.apex[0] * image.width, (dome.apex[1] - 0.025) * image.height);
    }
    part.querySelectorAll("b").forEach((mark, n) => (mark.textContent = frame.marks[n]));
    part.querySelector(".caption").textContent = frame.caption;
    slider.max = frame.count - 1;
    if (cursor) cursor.style.left = `${100 * frame.along_trace}%`;
  };

  const stop = () => {
    playing = 0;
    button.textContent = "Play";
  };

  const show = latestOnly(async () => {
    try {
      const frame = await ask(`${part.dataset.url}?index=${slider.value}`);
      draw(frame, await decode(frame.image));
      say(part, frame.fault);
    } catch (error) {
      canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
      say(part, error.message);
      stop();
    }
  });

  button.addEventListener("click", async () => {
    if (playing) return stop();
    const run = (playing = performance.now());
    button.textContent = "Pause";
    // It stops at the end: a film that ran for ever would keep the sign-in alive.
    if (slider.value === slider.max) slider.value = 0;
    while (playing === run && slider.value !== slider.max) {
      slider.stepUp();
      await Promise.all([show(), new Promise((done) => setTimeout(done, FRAME_MS))]);
    }
    if (playing === run) stop();
  });
  slider.addEventListener("input", show);
  show();
}

// Frames are read only once they come into view, so that the CBCT comes first.
const observer = new IntersectionObserver((sightings) => {
  for (const { target } of sightings.filter((sighting) => sighting.isIntersecting)) {
    observer.unobserve(target);
    start(target);
  }
});
document.querySelectorAll(".cine").forEach((part) => observer.observe(part));
