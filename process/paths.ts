import { realpathSync, type Stats, statSync } from 'node:fs'
import { dirname, join, relative } from 'node:path'

/** Whether a path is a folder or lies in it. Both are absolute and normal. */
export const isWithin = (path: string, folder: string) =>
  path === folder || path.startsWith(folder === '/' ? folder : `${folder}/`)

/** Undefined if there is nothing that this user can reach. */
export function statOf(path: string): Stats | undefined {
  try {
    return statSync(path, { throwIfNoEntry: false })
  } catch {
    return undefined
  }
}

/** The path itself, or the nearest one above it at which there is something. */
export const nearestExisting = (path: string): string => (statOf(path) ? path : nearestExisting(dirname(path)))

/** A path without links, although its end may not exist. */
export function realPathOf(path: string): string {
  const existing = nearestExisting(path)
  return join(realpathSync.native(existing), relative(existing, path))
}
