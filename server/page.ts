import type { Hono } from 'hono'

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join('; ')

const ASSETS = { 'main.js': 'text/javascript', 'main.css': 'text/css', 'icon.svg': 'image/svg+xml' }

async function send(name: string, type: string, adapt = (text: string) => text) {
  const { default: files } = await import('./inspector-files.js')
  return new Response(adapt(files[name] as string), {
    headers: { 'content-type': `${type}; charset=utf-8`, 'content-security-policy': POLICY },
  })
}

/** The inspector. It holds nothing of any store, so it needs no token. */
export function addPage(app: Hono, base: string): void {
  app.get(`${base}/`, () => send('index.html', 'text/html'))
  // The page's links are relative. Redirecting to the address with a slash would loop in Next.js, which takes it off again.
  const fromAbove = (html: string) => html.replace(/ (href|src)="/g, `$&${base.split('/').at(-1)}/`)
  if (base) app.get(base, () => send('index.html', 'text/html', fromAbove))
  for (const [name, type] of Object.entries(ASSETS)) app.get(`${base}/${name}`, () => send(name, type))
}
