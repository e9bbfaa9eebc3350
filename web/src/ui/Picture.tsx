import { ImageOff } from "lucide-react";
import { useState } from "react";
import { type Image, useQuery } from "../host";
import { Dialog } from "./Dialog";
import { t } from "./strings";

/** A picture from the Host's blobs, small until it is clicked. */
export function Picture({ image }: { image: Image }) {
  const { data, error } = useQuery("blob/get", { digest: image.blob });
  const [large, setLarge] = useState(false);
  // An imported log may name any type, and SVG is a document.
  const type = /^image\/(png|jpeg|gif|webp)$/.test(image.media_type) ? image.media_type : "image/png";
  const picture = data && <img src={`data:${type};base64,${data}`} alt={t.image} />;
  return (
    <>
      <button type="button" className="picture" title={error?.message} onClick={() => setLarge(true)}>
        {error ? <ImageOff /> : picture}
      </button>
      {large && (
        <Dialog wide title={t.image} onClose={() => setLarge(false)}>
          <figure className="picture-large">{error?.message ?? picture}</figure>
        </Dialog>
      )}
    </>
  );
}
