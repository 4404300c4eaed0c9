apiVersion: v1
kind: Secret
metadata:
    name: cluster-secrets
stringData:
    SECRET_DOMAIN: ENC[AES256_GCM,data:4bjXh431+F5k8wOm7rM=,iv:yjA2miPRO3CxiOzP1yPDbRBrROTvq7mU6bUuPYsrhc8=,tag:jAoox6pUFVRw1fzO2htb3A==,type:str]
    SECRET_PORT: ENC[AES256_GCM,data:rGO93w==,iv:BTa4PEt9sWWEB5bN3Gc+l98cPF1eq5aYVxBIJiInfYY=,tag:HiBU19U4/jQXA2nrbqhE2w==,type:str]
    DB_PASSWORD: ENC[AES256_GCM,data:YoVwiANjkPfNaHs3rA==,iv:sLWGZ8SUZb9koCIYu098ZUBsI3TvUDorRaGfvhJJm5Y=,tag:7M9yn1rx4cshs499z8Ee3w==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBjZWRJL1JIaTZrbklpeE9q
            cmwzNHl6akJsWi9FWEdiL0JENTMrZFJIZTJFClc1eGhLRWhIOFNDakNUY2NMRUxV
            Z2p0WDkzL0NhaU1jK1QzQ2hiTHJDSjQKLS0tIEUwOWorUTNqR3lrQ0F2Z3VJWTJV
            ZHNRYjFPVnY1U050Mk1icUtIWFFDaW8KEgCQd++zhhdxnplM+MJCsNN/uUXvaVgc
            LHOtrtrBhdUXiF7YVLXy0fG3xax1+CJL5bgow1/oohVzze0BYa32Vw==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1rvynasmxs2xm3lvfpjjkjh0vy2a8k4k6jqk3wyzrn7q9jeuq2sgq9dx0f5
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2027-01-09T03:11:12Z"
    mac: ENC[AES256_GCM,data:AeFkV/o4Cjm01sl3twauAc8v66du0Nl3uWsO15qUG37WeFJphqOq2k64eCLAn41ouXIGVwN0W/ANP0ClrrHwkHVMYGm4olyoYMB7Uz5CVSm8ozjjZ2v7WyanSzy3OsLsomSlYNegCi6yKNIBXw/Fv+RNd5Muel4wh3acyhP+7UQ=,iv:IaoMhOwIJmD19JZtN3CPsBFQG6vuEfnuaUXACc7+ECk=,tag:zXH+iaU+n5nrs05PQ2In6Q==,type:str]
    version: 3.13.1
