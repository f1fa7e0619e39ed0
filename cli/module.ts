import { statSync } from 'node:fs'
import { resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import { defineLoop, type Loop, type RigOptions, type SupervisorOptions, UsageError } from '../index.js'
import { checkOptions, is } from '../options.js'

/** A loaded MODULE: the settings in its default export, and all of its exports. */
export interface LoopModule extends Pick<RigOptions, 'loop' | 'workspace' | 'secrets'> {
  readonly supervisor?: SupervisorOptions
  readonly path: string
  readonly exports: Readonly<Record<string, unknown>>
}

/** Only the names are checked here. The rig and the supervisor check the values. */
const FIELDS = { loop: is.required(is.anything), workspace: is.anything, secrets: is.anything, supervisor: is.anything }

function explain(path: string, error: unknown): string {
  const { code, message = String(error) } = Object(error) as { code?: string; message?: string }
  const isTypeScript = /\.[cm]?tsx?$/.test(path) && /^ERR_(UNKNOWN_FILE_EXTENSION|UNSUPPORTED_.*TYPE)/.test(code ?? '')
  return isTypeScript
    ? `is TypeScript, which Node ${process.versions.node} cannot load. Install tsx, and set NODE_OPTIONS=--import=tsx.`
    : `could not be loaded: ${message}`
}

/** Loads an ES module whose default export is a loop, or `{ loop, workspace?, secrets?, supervisor? }`. */
export async function loadModule(given: string): Promise<LoopModule> {
  const path = resolve(given)
  const refuse = (fault: string, cause?: unknown) => new UsageError('invalid_module', `${path} ${fault}`, { cause })
  if (!statSync(path, { throwIfNoEntry: false })?.isFile())
    throw refuse("is not a file. Give the path of the loop's module.")

  const exports = (await import(pathToFileURL(path).href).catch((error: unknown) => {
    throw refuse(explain(path, error), error)
  })) as Record<string, unknown>
  const main = Object(exports.default) as Partial<LoopModule & Loop>
  const { loop, workspace, secrets, supervisor } =
    typeof main.turn === 'function' ? { loop: main } : (main as Partial<LoopModule>)
  try {
    defineLoop(loop as Loop)
  } catch (cause) {
    const advice = 'Its default export must be defineLoop({ name, turn }), or { loop, workspace }.'
    throw refuse(`has no loop. ${loop ? (cause as Error).message : advice}`, cause)
  }
  if (loop !== main)
    checkOptions<Omit<LoopModule, 'path' | 'exports'>>(`The default export of ${path}`, main as LoopModule, FIELDS)
  return { loop: loop as Loop, workspace, secrets, supervisor, path, exports }
}
