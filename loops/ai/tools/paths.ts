import { lstat, realpath } from 'node:fs/promises'
import { dirname, isAbsolute, join, normalize, relative } from 'node:path'
import { hasCode } from '../../../errors.js'
import { StepError, UsageError } from '../../../index.js'

const MAX_PATH_BYTES = 700
const MAX_NAME_BYTES = 255

/** A mistake in a tool call. The model is shown its message. */
export const mistake = (message: string) => new UsageError('invalid_argument', message)

const leavesFolder = (path: string) => path === '..' || path.startsWith('../') || isAbsolute(path)

const outside = (path: string) =>
  new StepError('path_outside_workspace', `${path} is not within the workspace. Give a path relative to its root.`)

/** Checks a path without touching the disk. It refuses any absolute path, because a resume may move the root. */
export function checkPath(given: string): string {
  const path = normalize(given).replace(/(?<=.)\/$/, '')
  if (leavesFolder(path)) throw outside(given)
  const isTooLong = (text: string, most: number) => Buffer.byteLength(text) > most
  if (
    /[\0\p{Surrogate}]/u.test(path) ||
    isTooLong(path, MAX_PATH_BYTES) ||
    path.split('/').some((name) => isTooLong(name, MAX_NAME_BYTES))
  ) {
    throw mistake('That path is too long, or has a character that no file name can have.')
  }
  return path
}

/** Follows links in as much of the path as exists. A link to nothing is an error. */
async function follow(full: string): Promise<string> {
  try {
    await lstat(full)
  } catch (error) {
    if (!hasCode(error, 'ENOENT')) throw error
    return join(await follow(dirname(full)), relative(dirname(full), full))
  }
  return realpath(full)
}

/** Where a path really leads, relative to the root, which must be inside the workspace too. */
export async function locate(root: string, given: string): Promise<string> {
  const real = relative(await realpath(root), await follow(join(root, checkPath(given))))
  if (leavesFolder(real)) throw outside(given)
  return real || '.'
}

export async function locateForWriting(root: string, given: string): Promise<string> {
  const real = await locate(root, given)
  // The step's checkpoint looks only at the path that was given.
  if (real !== checkPath(given)) throw mistake(`${given} leads to ${real}. Use that path to change it.`)
  // git runs what its hooks and its config name, so writing there would get around the shell's approval.
  if (real.toLowerCase().split('/').includes('.git')) throw mistake(`${given} belongs to git. Change it with git.`)
  return real
}
