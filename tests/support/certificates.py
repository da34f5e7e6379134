"""A certificate authority of a test's own."""

import trustme


class Authority:
    def __init__(self, folder, name="ca"):
        self._ca, self._folder, self.file = trustme.CA(), folder, folder / f"{name}.pem"
        self._ca.cert_pem.write_to_path(self.file)

    def settings(self, name, host="127.0.0.1", **options):
        """As `[tls]` takes them."""
        issued = self._ca.issue_cert(host, **options)
        certificate, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        return {"certificate": certificate, "key": key, "ca": self.file}
