// A job's pictures and other files. They are fetched with the key, which a plain link could not send.

import { items, path, request } from "../api.js";
import { button, h, section } from "../dom.js";
import { bytes } from "../format.js";
import { loading } from "../live.js";

const addressOf = async (job, name) =>
  URL.createObjectURL(await (await request("GET", path`/jobs/${job.id}/files/${name}`)).blob());

export const save = (href, download = "") => h("a", { href, download }).click();

export function fileSection(job) {
  function show(files) {
    const pictures = files.filter(({ name }) => name.endsWith(".png"));
    const picture = ({ name }) =>
      loading(
        () => addressOf(job, name),
        (src) => h("img", { src, alt: name, onload: () => URL.revokeObjectURL(src) }),
      );
    const download = ({ name, size_bytes: size }) =>
      button(`${name} (${bytes(size)})`, async () => save(await addressOf(job, name), name));
    return (
      files.length > 0 &&
      section(
        pictures.length ? "Figures" : "Files",
        h(".pictures", pictures.map(picture)),
        h(".row", files.map(download)),
      )
    );
  }

  return loading(() => items(path`/jobs/${job.id}/files`), show);
}
