import { mapAhead } from '../async/iterables.js'
import type { Store } from '../store-adapters/store.js'
import { diff, EMPTY_REF, entryAt, readFile } from '../workspace/index.js'

/** Keys and settings are small. A larger file is judged by its name alone, and a large `.key` is a presentation. */
const MAX_READ = 1024 * 1024

const ANYTHING = /\S/
const PRIVATE_KEY = /(PRIVATE KEY( BLOCK)?|Static key V1) ?----|^PuTTY-User-Key-File/
const SETTING =
  /((token|pass(word|wd|phrase)?|secret|[_-]key)([_-][\w-]{0,40})?|auth(ident)?)["']?[ \t]*[=:][ \t]*["']?/
const URL_PASSWORD = /:\/\/[^\s/@:]{0,200}:(?=[^\s/@]{1,500}@)/
/** A flag, the start of a nested object or list, or `${NAME}`. */
const NO_VALUE = /(true|false|null)\b|(?<!["'])[{[]\s*(["'{}[\]]|$)|\$\{[a-z_]\w*(:?[-?=+][^}]*)?\}/
/** Only a shell expands `$NAME` and `$(command)`, and not in single quotes. Elsewhere a password may begin with `$`. */
const EXPANDED = /(?<!'[^\s']{0,300})\$[a-z_(]/

/** A setting named for a secret, or a URL with a password, unless its value is empty or one of these. */
const settingUnless = (...values: RegExp[]) =>
  new RegExp(
    `(${SETTING.source}|${URL_PASSWORD.source})(?!${values.map(({ source }) => source).join('|')})[^\\s"']`,
    'im',
  )
/** To git, a token can stand alone in a URL, where a user's name would. */
const GIT_SECRET =
  /https?:\/\/([^\s/@:]+:[^\s/@]+|(gh[a-z]_|github_pat_|glpat-)[^\s/@]+|\w{32,})@|extraheader\s*=\s*"?authorization/i
/** Names that may be a secret's, each with what the file must hold to be one. */
const SUSPECTS: readonly (readonly [name: RegExp, content: RegExp])[] = [
  [/\/(\.env(\.[^/]*)?|[^/]+\.env|\.dev\.vars)$/i, ANYTHING],
  [/\/(id_(rsa|dsa|ecdsa|ed25519)(_sk)?|[._]netrc|\.pgpass|\.git-credentials|\.aws\/credentials)$/, ANYTHING],
  [/\.(p12|pfx|jks|keystore|ppk)$/i, ANYTHING],
  [/\.key$/i, /^(?![^]*-----BEGIN [^-]*(PUBLIC KEY|CERTIFICATE))\s*\S/],
  [/\.(pem|key|p8|asc|crt)$|\/\.ssh\/|\/(id_[^/.]+|[^/]+_(rsa|dsa|ecdsa|ed25519|key))$/i, PRIVATE_KEY],
  [
    /(credential|secret|service.?account|key|adminsdk)[^/]*\.json$/i,
    /"(private_key|client_secret|refresh_token)"\s*:\s*"[^"]/,
  ],
  [/\/(\.npmrc|\.yarnrc\.yml|\.pypirc|\.docker\/config\.json|\.kube\/config|kubeconfig)$/, settingUnless(NO_VALUE)],
  [/\/\.envrc$/, settingUnless(NO_VALUE, EXPANDED)],
  [/\/\.git\/(.*\/)?config$/, GIT_SECRET],
]
/** Made to be shared: a template of settings, or a file of an installed package, such as the keys of its tests. */
const PUBLIC =
  /[./](example|sample|template|dist|defaults|schema)(\.env)?$|\/(node_modules|site-packages)\/[^./][^/]*\//i

/** The paths that look like secrets in any of these snapshots. The cost follows the changes from each to the next. */
export async function findSecretFiles(store: Store, refs: readonly string[]): Promise<string[]> {
  const found = new Set<string>()
  const step = async ([i, ref]: [number, string]) => ({
    ref,
    changes: await diff(store, refs[i - 1] ?? EMPTY_REF, ref),
  })
  for await (const { ref, changes } of mapAhead(refs.entries(), step)) {
    for (const { path } of changes) {
      const suspects = SUSPECTS.filter(([name]) => name.test(`/${path}`))
      if (suspects.length === 0 || found.has(path) || PUBLIC.test(`/${path}`)) continue
      const entry = await entryAt(store, ref, path)
      if (entry?.type !== 'file') continue
      const text = entry.size > MAX_READ ? undefined : (await readFile(store, ref, path)).toString('latin1')
      if (suspects.some(([, content]) => (text === undefined ? content === ANYTHING : content.test(text))))
        found.add(path)
    }
  }
  return [...found].sort()
}
