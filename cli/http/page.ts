import { readFile } from 'node:fs/promises'
import type { Context, Hono } from 'hono'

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

const send = (name: string, type: string) => async () =>
  new Response(await readFile(new URL(`../inspector/${name}`, import.meta.url)), {
    headers: { 'content-type': `${type}; charset=utf-8`, 'content-security-policy': POLICY },
  })

/** The inspector. It holds nothing of any store, so it needs no token. */
export function addPage(app: Hono, base: string): void {
  app.get(`${base}/`, send('index.html', 'text/html'))
  // The page's links are relative, so its address must end in a slash.
  if (base) app.get(base, (c: Context) => c.redirect(`${base}/`))
  for (const [name, type] of Object.entries(ASSETS)) app.get(`${base}/${name}`, send(name, type))
}
