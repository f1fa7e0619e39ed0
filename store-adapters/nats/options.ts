/** How to reach JetStream. Each can also be given in the location, as in `nats://host?namespace=a&creds=/b.creds`. */
export interface NatsOptions {
  /** Keeps stores apart on one server: letters, digits, `_` and `-`. Default `default`. */
  namespace?: string
  user?: string
  pass?: string
  token?: string
  /** The path of a `.creds` file. */
  creds?: string
  /** The path of a file that holds an nkey seed. */
  nkey?: string
  /** Requires TLS. Paths of PEM files: the authority to trust, and a client certificate with its key. */
  tls?: { ca?: string; cert?: string; key?: string }
  /** Copies of a new store's data. Default 3 in a cluster, else 1. */
  replicas?: number
}
