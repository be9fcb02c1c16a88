// The names that ../site.ts gives to Element's sources. Their types are not checked here.

declare module "element/*";
