import type { SessionEvent } from '../events/types.js'

// A conversation holds whatever its agent has read, including files that no snapshot has.

const SECRET = new RegExp(
  [
    /-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----[^-]{0,200}?[A-Za-z0-9+/]{40}/,
    // Tokens whose issuers give them a prefix.
    /\b(A[KS]IA[A-Z0-9]{16}|gh[pousr]_\w{30}|github_pat_\w{30}|glpat-[\w-]{20}|npm_\w{36}|xox[abprs]-\d[\w-]{20}|AIza[\w-]{35})/,
    /\b(sk-(ant|proj)-[\w-]{20}|sk-[A-Za-z0-9]{32}|[sr]k_live_\w{20})/,
    // A line of an env file or of `env`, and a URL with a password. Placeholders begin with other characters.
    /\b[A-Z0-9_]{0,40}(SECRET|TOKEN|PASSWORD|PASSWD|_KEY)=["']?[\w+/-][^\s"'$<]{7}/,
    /:\/\/[\w.-]{0,100}:(?!pass(word)?@)[\w%+!-]{6,200}@/,
  ]
    .map(({ source }) => source)
    .join('|'),
)

function holdsSecret(value: unknown): boolean {
  if (typeof value === 'string') return SECRET.test(value)
  return (
    typeof value === 'object' && value !== null && !ArrayBuffer.isView(value) && Object.values(value).some(holdsSecret)
  )
}

/** Whether an event has text that looks like a key, a token or a password. */
export const looksSecret = (event: SessionEvent): boolean => holdsSecret(event)
